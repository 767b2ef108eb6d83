"""Child processes: their name=value output, resource usage and exit status."""

import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from .model import Arguments, BenchError

Command = Sequence[str | Path]


def format_pairs(arguments: Arguments) -> list[str]:
    return [f"{name}={value}" for name, value in arguments.items()]


def run_command(command: Command, directory: Path | None = None, environment: Mapping[str, str] | None = None) -> str:
    """Runs `command` to completion and returns its stdout."""
    result = subprocess.run(command, cwd=directory, env={**os.environ, **(environment or {})}, capture_output=True)
    if result.returncode:
        raise BenchError(f"{shlex.join(map(str, command))} failed:\n{(result.stdout + result.stderr).decode()[-4000:]}")
    return result.stdout.decode()


class Process:
    """A child that is killed after `timeout` seconds or at the end of its `with` block."""

    def __init__(self, command: Command, timeout: float, stdin: IO[bytes] | int = subprocess.PIPE) -> None:
        self.values: dict[str, str] = {}
        self.cpu_seconds = self.rss_mib = self.elapsed_seconds = 0.0
        self._name = Path(command[0]).name
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed in __exit__)
        self._start = time.monotonic()
        self._child = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=self._stderr)
        assert self._child.stdout
        self.stdout = self._child.stdout
        self._timeout = timeout
        self._kill_timer = threading.Timer(timeout, self.send_signal, [signal.SIGKILL])
        self._kill_timer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill_timer.cancel()
        self._child.kill()
        self._child.__exit__(None, None, None)
        self._stderr.close()

    def send_signal(self, number: int) -> None:
        # Popen.send_signal would reap the child, and lose its resource usage.
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, number)

    def wait_for(self, name: str) -> bool:
        """Reads until the child prints a value for `name` or exits. Returns whether it printed one."""
        while name not in self.values and self._read_line():
            pass
        return name in self.values

    def read_value(self, name: str) -> str:
        if not self.wait_for(name):
            if self._child.returncode is None:
                self.finish()
            raise BenchError(f"{self._name} exited without printing {name}=")
        return self.values[name]

    def check_running(self) -> None:
        if os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            self.finish()
            raise BenchError(f"{self._name} exited early")

    def close_input(self) -> None:
        if self._child.stdin:
            self._child.stdin.close()

    def finish(self) -> None:
        """Waits for the exit, and raises BenchError unless its status is 0."""
        while self._read_line():
            pass
        _, status, usage = os.wait4(self._child.pid, 0)
        self._child.returncode = code = os.waitstatus_to_exitcode(status)
        self.elapsed_seconds = time.monotonic() - self._start
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        self.rss_mib = usage.ru_maxrss / 1024
        if code:
            self._stderr.seek(0)
            has_timed_out = self.elapsed_seconds >= self._timeout
            cause = f"was still running after {self._timeout:g} s" if has_timed_out else f"exited with {code}"
            raise BenchError(f"{self._name} {cause}\n{self._stderr.read().decode(errors='replace')[-2000:]}".strip())

    def _read_line(self) -> bool:
        line = self.stdout.readline().decode()
        if line:
            name, _, value = line.strip().partition("=")
            self.values[name] = value
        return bool(line)
