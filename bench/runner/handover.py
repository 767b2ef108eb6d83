"""The handover trial: under steady traffic a second member joins a group, and then the first one leaves."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from .clients import make_writer_command
from .cluster import make_unique_name
from .model import BenchError, Measurements
from .process import Process
from .trial import Trial, check_equal

STEADY_STATE_SECONDS = 1.0


class HandlerCall(NamedTuple):
    time_us: int
    partition: int
    offset: int
    log: Path


def read_calls(*logs: Path) -> list[HandlerCall]:
    calls = []
    for log in logs:
        # The last line may be incomplete.
        for line in log.read_text().split("\n")[:-1]:
            partition, offset, time_us = map(int, line.split())
            calls.append(HandlerCall(time_us, partition, offset, log))
    return sorted(calls)


def measure_handover(trial: Trial) -> Measurements:
    with ExitStack() as stack:
        topic, group = stack.enter_context(trial.cluster.create_temporary_topic(trial.data)), make_unique_name()
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        first_log, second_log = directory / "first", directory / "second"

        def start_member(log: Path) -> Process:
            log.touch()
            command = trial.make_job_command("trace", topic, {"group": group, "log": log})
            member = stack.enter_context(Process(command, trial.timeout))
            wait_until(member, lambda: log.stat().st_size > 0)
            time.sleep(STEADY_STATE_SECONDS)
            return member

        # The writer stops when its stdin closes, so its record count must not be reached first.
        writer = stack.enter_context(Process(make_writer_command(trial, topic, 10**9), trial.timeout))
        first = start_member(first_log)
        since_us = time.time_ns() // 1000
        second = start_member(second_log)
        first.close_input()
        first.finish()
        wait_until(second, lambda: len({call.partition for call in read_calls(second_log)}) == trial.data.partitions)
        writer.close_input()
        writer.finish()

        end_offsets = trial.cluster.get_end_offsets(topic)
        last_records = {(partition, end - 1) for partition, end in end_offsets.items()}
        wait_until(second, lambda: last_records <= {(call.partition, call.offset) for call in read_calls(second_log)})
        second.close_input()
        second.finish()
        calls = read_calls(first_log, second_log)

    distinct_count = len({(call.partition, call.offset) for call in calls})
    check_equal("consumed records", distinct_count, sum(end_offsets.values()))
    return {**find_longest_pauses(calls, since_us), "repeated": len(calls) - distinct_count}


def wait_until(member: Process, condition: Callable[[], bool]) -> None:
    while not condition():
        member.check_running()
        time.sleep(0.25)


def find_longest_pauses(calls: list[HandlerCall], since_us: int) -> Measurements:
    by_partition = defaultdict(list)
    for call in calls:
        by_partition[call.partition].append(call)
    pauses: Measurements = {}
    for partition_calls in by_partition.values():
        for before, after in pairwise(partition_calls):
            if after.time_us >= since_us:
                kind = "stayed_ms" if before.log == after.log else "moved_ms"
                pauses[kind] = max(pauses.get(kind, 0), (after.time_us - before.time_us) / 1000)
    if "moved_ms" not in pauses:
        raise BenchError("no partition moved")
    return pauses
