"""One contestant in one workload, and the verification of its output."""

import os
from dataclasses import dataclass, replace

from .cluster import Cluster, EndOffsets
from .model import Arguments, BenchError, Contestant, Data, Measurements, Workload
from .process import Command, Process, format_pairs
from .programs import build_program, find_program

OPTIONAL_METRICS = ("of_ideal", "p50_us", "p99_us")


@dataclass(frozen=True)
class Trial:
    cluster: Cluster
    workload: Workload
    contestant: Contestant
    timeout: float

    @property
    def data(self) -> Data:
        return replace(self.workload.data, records=max(1, round(self.workload.data.records * self.contestant.share)))

    @property
    def arguments(self) -> Arguments:
        return {**self.workload.arguments, **self.contestant.arguments}

    def make_command(self, *arguments: object) -> Command:
        pinning = []
        if cores := self.contestant.cores:
            cpu_ids = sorted(os.sched_getaffinity(0))[:cores]
            pinning = [find_program("taskset"), "-c", ",".join(map(str, cpu_ids))]
        return [*pinning, *build_program(self.contestant.program), *map(str, arguments)]

    def make_job_command(self, job: str, topic: str, arguments: Arguments) -> Command:
        """Returns the command line of one of the benchmark's own programs."""
        address: Arguments = {"bootstrap": self.cluster.bootstrap}
        if self.workload.tls:
            if not (self.cluster.tls_bootstrap and self.cluster.ca):
                raise BenchError("this workload needs --tls-bootstrap and --ca as well as --bootstrap")
            address = {"bootstrap": self.cluster.tls_bootstrap, "ca": self.cluster.ca}
        return self.make_command(*format_pairs({"job": job, **address, "topic": topic, **arguments, **self.arguments}))


def check_equal(description: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise BenchError(f"{description}: expected {expected:,}, got {actual:,}")


def verify_totals(process: Process, end_offsets: EndOffsets, size: int) -> None:
    """Compares a contestant's count and digest with the values that `end_offsets` and the value `size` imply."""

    def sum_squares_up_to(last: int) -> int:
        return last * (last + 1) * (2 * last + 1) // 6

    digest = 0
    for partition, end in end_offsets.items():
        base = partition * 1_000_000_007
        digest += sum_squares_up_to(base + end) - sum_squares_up_to(base) + end * size
    check_equal("consumed records", int(process.read_value("records")), sum(end_offsets.values()))
    check_equal("digest of the consumed records", int(process.read_value("digest")), digest % 2**64)


def read_timed_count(process: Process) -> int:
    if records := int(process.read_value("timed_records")):
        return records
    raise BenchError("too few records to time: raise --scale")


def read_rate(process: Process) -> float:
    return read_timed_count(process) * 1e9 / int(process.read_value("wall_ns"))


def read_measurements(process: Process) -> Measurements:
    """Returns the measurements of a program that has timed itself and exited."""
    optional: Measurements = {name: float(value) for name, value in process.values.items() if name in OPTIONAL_METRICS}
    return {
        "cpu_ns": int(process.read_value("cpu_ns")) / read_timed_count(process),
        "cpu_with_warm_up_ns": process.cpu_seconds * 1e9 / int(process.read_value("records")),
        "rate": read_rate(process),
        "rss_mib": process.rss_mib,
        **optional,
    }
