"""Trials of command-line tools. Startup is part of their cost, so there is no warm-up."""

import signal
import threading

from . import samples
from .cluster import make_unique_name
from .model import BenchError, Measurements
from .process import Process
from .programs import BENCH, build_program
from .trial import Trial, check_equal, read_rate, verify_totals


def measure_process(process: Process, record_count: int) -> Measurements:
    return {"rate": record_count / process.elapsed_seconds, "cpu_ns": process.cpu_seconds * 1e9 / record_count}


def make_kcat_flags(*settings: str) -> list[str]:
    return [f"-X{setting}" for setting in settings]


def measure_console_consumer(trial: Trial) -> Measurements:
    address, data = trial.cluster.bootstrap, trial.data
    topic = trial.cluster.get_filled_topic(data)
    if trial.contestant.program == "kcat":
        # A full prefetch queue would make it sleep for a second.
        tuning = make_kcat_flags(
            "check.crcs=true", "queued.min.messages=10000000", "queued.max.messages.kbytes=2097151"
        )
        arguments = ["-C", "-q", "-b", address, "-t", topic, "-o", "beginning", "-c", data.records, *tuning]
    else:
        arguments = ["consume", "--bootstrap-server", address, "--topic", topic, "--from-beginning"]
        arguments += ["--max-messages", data.records]
    with (
        Process(trial.make_command(*arguments), trial.timeout) as consumer,
        Process(["wc", "-lc"], trial.timeout, stdin=consumer.stdout) as counter,
    ):
        lines, size = map(int, counter.stdout.read().split())
        consumer.finish()
    check_equal("lines printed", lines, data.records)
    check_equal("bytes printed", size, data.records * (data.value_bytes + 1))
    return measure_process(consumer, data.records)


def measure_console_producer(trial: Trial) -> Measurements:
    address, data = trial.cluster.bootstrap, trial.data
    with samples.get_console_input_file(data).open("rb") as lines, trial.cluster.create_temporary_topic(data) as topic:
        if trial.contestant.program == "kcat":
            arguments = ["-P", "-b", address, "-t", topic, *make_kcat_flags("enable.idempotence=true", "linger.ms=10")]
        else:
            arguments = ["produce", "--bootstrap-server", address, "--topic", topic]
        with Process(trial.make_command(*arguments), trial.timeout, stdin=lines) as producer:
            producer.finish()
        check_equal("records in the topic", sum(trial.cluster.get_end_offsets(topic).values()), data.records)
    return measure_process(producer, data.records)


def measure_topic_listing(trial: Trial) -> Measurements:
    address, topic = trial.cluster.bootstrap, trial.cluster.get_filled_topic(trial.data)
    is_kcat = trial.contestant.program == "kcat"
    arguments = ["-L", "-b", address] if is_kcat else ["topics", "--bootstrap-server", address, "--list"]
    with Process(trial.make_command(*arguments), trial.timeout) as lister:
        listing = lister.stdout.read().decode()
        lister.finish()
    if topic not in listing:
        raise BenchError(f"{topic} is not in the listing")
    return {"elapsed_ms": lister.elapsed_seconds * 1000}


def measure_http(trial: Trial) -> Measurements:
    """The server counts and times the requests, so the same meter measures both clients."""
    data, concurrency = trial.data, trial.arguments["concurrency"]
    topic, is_wrk = trial.cluster.get_filled_topic(data), trial.contestant.program == "wrk"
    with Process([*build_program("franz"), "job=serve", f"records={data.records}"], trial.timeout) as server:
        url = f"http://127.0.0.1:{server.read_value('port')}/"
        if is_wrk:
            arguments = ["-t1", f"-c{concurrency}", "-d1h", "-s", BENCH / "peers/post.lua", url, data.value_bytes]
        else:
            arguments = ["run", "--bootstrap-server", trial.cluster.bootstrap, "--topic", topic, "--http", url]
            arguments += ["--group", make_unique_name(), "--concurrency", concurrency]
        with Process(trial.make_command(*arguments), trial.timeout) as client:

            def stop_client_when_served() -> None:
                # If `wall_ns` is missing, the server has exited, and reading its results below raises the error.
                if server.wait_for("wall_ns"):
                    client.send_signal(signal.SIGINT)

            stopper = threading.Thread(target=stop_client_when_served)
            stopper.start()
            try:
                client.finish()
            finally:
                server.close_input()
                stopper.join()
        if not is_wrk:
            verify_totals(server, trial.cluster.get_end_offsets(topic), data.value_bytes)
        return {**measure_process(client, data.records), "rate": read_rate(server)}
