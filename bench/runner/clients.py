"""Trials of the client libraries: consuming a backlog, consuming live traffic, producing."""

from dataclasses import replace

from . import samples
from .cluster import make_unique_name, make_writer_arguments
from .model import Measurements
from .process import Command, Process, run_command
from .trial import Trial, check_equal, read_measurements, verify_totals


def make_consume_command(trial: Trial, topic: str) -> Command:
    arguments = {"records": trial.data.records, "key_count": trial.data.keys}
    if trial.data.hot_share:
        arguments["hot_records"] = samples.count_hot_records(trial.data)
    return trial.make_job_command("consume", topic, arguments)


def measure_consumer(trial: Trial) -> Measurements:
    topic = trial.cluster.get_filled_topic(trial.data)
    with Process([*make_consume_command(trial, topic), f"group={make_unique_name()}"], trial.timeout) as consumer:
        consumer.finish()
        # A decoding handler counts the length of a decoded field, which verifies that it decoded the value.
        size = (
            samples.get_note_bytes(trial.data) if trial.arguments.get("handler") == "json" else trial.data.value_bytes
        )
        if trial.arguments.get("job") == "floor":
            # It reads no topic, and counts its calls as empty records of partition 0.
            verify_totals(consumer, {0: trial.data.records}, 0)
        else:
            verify_totals(consumer, trial.cluster.get_end_offsets(topic), size)
        return read_measurements(consumer)


def make_writer_command(trial: Trial, topic: str, records: int) -> Command:
    arguments = {**make_writer_arguments(trial.data), "records": records, "rate": trial.arguments["rate"]}
    return trial.cluster.make_tool_command("pace", topic, arguments)


def measure_latency(trial: Trial) -> Measurements:
    with trial.cluster.create_temporary_topic(trial.data) as topic:
        # Traffic starts once the contestant has consumed this record, and so has joined its group.
        run_command(
            trial.cluster.make_tool_command(
                "fill", topic, {**make_writer_arguments(replace(trial.data, records=1)), "flush_every": 1}
            )
        )
        with Process([*make_consume_command(trial, topic), f"group={make_unique_name()}"], trial.timeout) as consumer:
            consumer.read_value("started")
            with Process(make_writer_command(trial, topic, trial.data.records - 1), trial.timeout) as writer:
                writer.finish()
            consumer.finish()
            verify_totals(consumer, trial.cluster.get_end_offsets(topic), trial.data.value_bytes)
            return read_measurements(consumer)


def measure_producer(trial: Trial) -> Measurements:
    with (
        trial.cluster.create_temporary_topic(trial.data) as topic,
        Process(trial.make_job_command("produce", topic, make_writer_arguments(trial.data)), trial.timeout) as producer,
    ):
        producer.finish()
        check_equal("acknowledged records", int(producer.read_value("records")), trial.data.records)
        check_equal("records in the topic", sum(trial.cluster.get_end_offsets(topic).values()), trial.data.records)
        return read_measurements(producer)
