"""The Kafka cluster of a run, and the topics on it."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import samples
from .model import Arguments, Data
from .process import Command, format_pairs, run_command
from .programs import BUILD, KAFKA, build_program, find_program, print_progress

EndOffsets = dict[int, int]


def make_unique_name() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"


def make_writer_arguments(data: Data) -> Arguments:
    return {
        "records": data.records,
        "keys": samples.get_keys_file(data),
        "values": samples.get_values_file(data),
        "codec": data.codec,
        "batch_bytes": max(data.batch_bytes, data.value_bytes + 1024),
    }


@dataclass(frozen=True)
class Cluster:
    bootstrap: str
    tls_bootstrap: str | None
    ca: Path | None

    def make_tool_command(self, job: str, topic: str, arguments: Arguments | None = None) -> Command:
        common = {"job": job, "bootstrap": self.bootstrap, "topic": topic}
        return [*build_program("franz"), *format_pairs({**common, **(arguments or {})})]

    def get_end_offsets(self, topic: str) -> EndOffsets:
        lines = (line.split("=") for line in run_command(self.make_tool_command("ends", topic)).split())
        return {int(partition): int(end) for partition, end in lines}

    @contextmanager
    def create_temporary_topic(self, data: Data) -> Iterator[str]:
        topic = make_unique_name()
        run_command(self.make_tool_command("create", topic, {"partitions": data.partitions}))
        try:
            yield topic
        finally:
            run_command(self.make_tool_command("delete", topic))

    def get_filled_topic(self, data: Data) -> str:
        """Returns the topic that holds `data`, after writing it if it is missing or incomplete."""
        topic = f"bench-data-{samples.hash_parameters(data)}"
        if sum(self.get_end_offsets(topic).values()) != data.records:
            print_progress(f"writing {data.records:,} records to {topic}")
            run_command(self.make_tool_command("delete", topic))
            run_command(self.make_tool_command("create", topic, {"partitions": data.partitions}))
            # Each flush leaves one short batch per partition, so flush only once per 256 MB of records.
            flush_every = 256_000_000 // (data.value_bytes + 150) if data.batch_bytes else data.partitions
            layout = {"flush_every": flush_every, "round_robin": int(not data.batch_bytes), "typed": data.typed}
            run_command(self.make_tool_command("fill", topic, {**make_writer_arguments(data), **layout}))
        return topic


@contextmanager
def start_local_cluster(keep: bool) -> Iterator[Cluster]:
    """Starts one broker with a plain and a TLS listener, unless one from an earlier run is still listening."""
    port = int(os.environ.get("KAFKA_PORT", "19700"))
    directory = BUILD / f"kafka-{port}"
    environment = {"KAFKA_PORT": str(port), "KAFKA_BROKERS": "1", "KAFKA_CONFIG": str(directory / "tls.properties")}
    with socket.socket() as probe:
        is_port_free = probe.connect_ex(("127.0.0.1", port)) != 0
    if is_port_free:
        print_progress(f"starting Kafka on port {port}")
        write_tls_settings(directory, port)
        run_command([KAFKA, "start"], environment=environment)
    try:
        yield Cluster(f"127.0.0.1:{port}", f"127.0.0.1:{port + 5}", directory / "ca.pem")
    finally:
        if is_port_free and not keep:
            run_command([KAFKA, "stop"], environment=environment)
        else:
            print_progress(f"Kafka keeps running; stop it with KAFKA_PORT={port} scripts/kafka stop")


def write_tls_settings(directory: Path, port: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    request = [find_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    run_command([*request, "-subj", "/CN=bench-ca", "-keyout", "ca.key", "-out", "ca.pem"], directory)
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-keyout", "broker.key", "-out", "broker.crt"]
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run_command([*request, "-subj", "/CN=bench-broker", *signed, *extensions], directory)
    store = directory / "broker.pem"
    store.write_text((directory / "broker.key").read_text() + (directory / "broker.crt").read_text())
    settings = {
        "listeners": f"PLAINTEXT://127.0.0.1:{port},SSL://127.0.0.1:{port + 5},CONTROLLER://127.0.0.1:{port + 9}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": store,
        "log.segment.delete.delay.ms": 1000,
    }
    (directory / "tls.properties").write_text("\n".join(format_pairs(settings)) + "\n")
