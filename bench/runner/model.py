"""The types that describe a workload, and the evaluation of its targets. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Arguments = Mapping[str, object]
Measurements = dict[str, float]
Program = Literal["keylane", "cli", "franz", "java", "parallel", "rdkafka", "krafka", "kcat", "kafka", "wrk"]
TrialKind = Literal["consume", "latency", "handover", "produce", "http", "console-consume", "console-produce", "list"]


class BenchError(Exception):
    """An expected failure, which is reported without a traceback."""


@dataclass(frozen=True)
class Metric:
    label: str
    decimals: int = 0
    higher_is_better: bool = False

    def format(self, value: float) -> str:
        return f"{value:,.{self.decimals}f}"


METRICS = {
    "cpu_ns": Metric("CPU ns/record"),
    "rate": Metric("records/s", higher_is_better=True),
    "rss_mib": Metric("peak RSS MiB"),
    "of_ideal": Metric("share of the ideal", 3, higher_is_better=True),
    "p99_us": Metric("p99 µs"),
    "p50_us": Metric("p50 µs"),
    "moved_ms": Metric("pause of a moved partition, ms"),
    "stayed_ms": Metric("pause of the others, ms"),
    "repeated": Metric("repeated"),
    "elapsed_ms": Metric("elapsed ms", 1),
}


@dataclass(frozen=True)
class Data:
    """The records of a topic. Equal values give equal records."""

    records: int
    value_bytes: int = 100
    partitions: int = 12
    keys: int = 100_000
    skew: float = 0.0  # the Zipf exponent; 0 is uniform
    hot_share: float = 0.0  # the share of records that key 0 takes from the others
    codec: str = "none"
    batch_bytes: int = 64 * 1024  # 0 is one record per batch
    typed: int = 0  # 1 adds a `type` header
    blank: int = 0  # 1 pads values with one letter, not words


@dataclass(frozen=True)
class Contestant:
    name: str
    program: Program
    arguments: Arguments = field(default_factory=dict)
    share: float = 1.0  # a slow contestant gets a shorter topic of the same records
    cores: int | None = None


@dataclass(frozen=True)
class TargetResult:
    target: str
    value: float | None
    outcome: str


@dataclass(frozen=True)
class Target:
    """A limit on a metric of `subject` or, with `references`, on its ratio to the best of their values."""

    metric: str
    limit: float
    references: tuple[str, ...] = ()
    subject: str = "keylane"

    def evaluate(self, medians: Mapping[str, Measurements]) -> TargetResult:
        metric = METRICS[self.metric]
        measured = {
            name: measurements[self.metric] for name, measurements in medians.items() if self.metric in measurements
        }
        measured_references = [name for name in self.references if name in measured]
        best = (max if metric.higher_is_better else min)(measured_references, key=measured.__getitem__, default=None)
        description = (
            f"{self.subject}, {metric.label}: at {'least' if metric.higher_is_better else 'most'} {self.limit:g}"
        )
        if self.references:
            description += f" x {best or ' or '.join(self.references)}"
        if self.subject not in measured or (self.references and best is None):
            return TargetResult(description, None, "not measured")
        value = measured[self.subject] / (measured[best] if best else 1)
        if value < self.limit if metric.higher_is_better else value > self.limit:
            return TargetResult(description, value, "missed")
        return TargetResult(
            description,
            value,
            "met" if len(measured_references) == len(self.references) else "met, of the peers that ran",
        )


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    data: Data
    contestants: tuple[Contestant, ...]
    targets: tuple[Target, ...]
    kind: TrialKind = "consume"
    arguments: Arguments = field(default_factory=dict)
    metrics: tuple[str, ...] = ("cpu_ns", "rate", "rss_mib")  # the first one is charted
    rounds: int = 3
    tls: bool = False


@dataclass
class Result:
    """One workload's outcome, as results.json holds it."""

    title: str
    setup: str
    metrics: list[str]
    runs: dict[str, list[Measurements]]
    medians: dict[str, Measurements]
    failures: dict[str, str]
    verdicts: list[TargetResult]
