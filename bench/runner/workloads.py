"""Every workload with its contestants and targets."""

from dataclasses import replace

from .model import Contestant, Data, Target, TrialKind, Workload

KEYLANE = Contestant("keylane", "keylane")
FRANZ = Contestant("franz-go", "franz")
JAVA = Contestant("java", "java")
RDKAFKA = Contestant("rdkafka", "rdkafka")
BARE_LOOPS = (FRANZ, JAVA, RDKAFKA, Contestant("krafka", "krafka"))
BARE_LOOP_NAMES = tuple(contestant.name for contestant in BARE_LOOPS)
SPRING = Contestant("spring", "java", {"job": "spring"})
PARALLEL = Contestant("parallel-consumer", "parallel", {"job": "parallel"}, share=0.05)
CLI = Contestant("keylane", "cli")
TOOLS = (CLI, Contestant("kcat", "kcat"), Contestant("kafka-tools", "kafka"))

SMALL = Data(records=5_000_000)
LARGE = Data(records=10_000_000)
BUDGET_MIB = 16
WITHIN_BUDGET = Target("rss_mib", BUDGET_MIB + 32)


def make_empty_handler_workload(name: str, title: str, data: Data, tls: bool = False) -> Workload:
    targets = (Target("cpu_ns", 1, BARE_LOOP_NAMES), Target("cpu_ns", 0.5, BARE_LOOP_NAMES))
    return Workload(name, f"Empty handler, {title}", data, (KEYLANE, *BARE_LOOPS), targets, tls=tls)


def make_handler_style_workload(name: str, title: str, data: Data, *handlers: str) -> Workload:
    keylane_contestants = tuple(
        Contestant(f"keylane-{handler}", "keylane", {"handler": handler}) for handler in handlers
    )
    targets = tuple(Target("cpu_ns", 1, BARE_LOOP_NAMES, subject=contestant.name) for contestant in keylane_contestants)
    return Workload(name, title, data, keylane_contestants + BARE_LOOPS, targets)


def make_sleep_workloads(wait_ms: int, concurrency: int, uniform: Data, skewed_records: int) -> list[Workload]:
    # The most frequent key determines the duration of a skewed run, so such a run has fewer records.
    skewed = replace(uniform, records=skewed_records, skew=0.5)
    return [
        Workload(
            f"wait-{wait_ms}ms-{times}-{keys.lower()}",
            f"{wait_ms} ms handler ({times} times), concurrency {concurrency:,}, {keys} keys",
            data,
            (KEYLANE, replace(PARALLEL, share=0.2)) if (wait_ms, times, data) == (10, "fixed", uniform) else (KEYLANE,),
            (Target("of_ideal", 0.95),),
            arguments={"handler": "wait", "wait_ms": wait_ms, "times": times, "concurrency": concurrency},
            metrics=("rate", "of_ideal", "cpu_ns", "rss_mib"),
            rounds=1,
        )
        for times in ("fixed", "random")
        for keys, data in (("uniform", uniform), ("Zipf", skewed))
    ]


def make_request_workloads() -> list[Workload]:
    """Returns the workloads whose handler awaits a response from another task."""
    uniform = Data(records=3_000_000, partitions=8)
    pool = Contestant("go-pool", "franz", {"job": "pool"})
    floor = Contestant("handler-floor", "keylane", {"job": "floor"})
    return [
        Workload(
            f"request-{name}-{thread_count}-threads",
            f"A handler that awaits another task, concurrency 64, {description}, {thread_count} runtime threads",
            data,
            (KEYLANE, pool, floor),
            (Target("cpu_ns", 0.5, (pool.name,)), Target("rate", 1, (pool.name,))),
            arguments={"handler": "request", "concurrency": 64, "threads": thread_count},
        )
        for name, description, data in (
            ("uniform", "uniform keys", uniform),
            ("zipf", "Zipf keys", replace(uniform, skew=1.0)),
            ("20-keys", "20 keys", replace(uniform, keys=20)),
        )
        for thread_count in (2, 32)
    ]


def make_console_workload(kind: TrialKind, title: str) -> Workload:
    target = Target("rate", 2, ("kcat", "kafka-tools"))
    contestants = (*TOOLS[:2], replace(TOOLS[2], share=0.4))
    return Workload(kind, title, SMALL, contestants, (target,), kind, metrics=("rate", "cpu_ns"))


WORKLOADS = (
    Workload(
        "headline",
        "Empty handler, key order, 100 B records",
        LARGE,
        (KEYLANE, *BARE_LOOPS, SPRING, PARALLEL),
        (Target("cpu_ns", 0.5, BARE_LOOP_NAMES), Target("rss_mib", 0.5, ("franz-go",))),
    ),
    make_empty_handler_workload("1kb", "1 KB records", Data(records=2_000_000, value_bytes=1_000)),
    make_empty_handler_workload("100kb", "100 KB records", Data(records=20_000, value_bytes=100_000)),
    *(
        make_empty_handler_workload(codec, codec, replace(SMALL, codec=codec))
        for codec in ("gzip", "snappy", "lz4", "zstd")
    ),
    make_empty_handler_workload("tls", "TLS", SMALL, tls=True),
    make_empty_handler_workload("unbatched", "one record per batch", Data(records=1_000_000, batch_bytes=0)),
    make_empty_handler_workload("partitions", "1,000 partitions", replace(SMALL, partitions=1_000)),
    make_handler_style_workload(
        "styles", "Other ways to handle a record", SMALL, "raw", "yield", "batch", "manual", "consumer"
    ),
    make_handler_style_workload("routing", "Routing by a header", replace(SMALL, typed=1), "route"),
    Workload(
        "json",
        "JSON decoding",
        SMALL,
        (KEYLANE, replace(SPRING, name="spring-jackson")),
        (Target("cpu_ns", 0.5, ("spring-jackson",)),),
        arguments={"handler": "json"},
    ),
    Workload(
        "scaling",
        "Ten times the records",
        LARGE,
        (KEYLANE, Contestant("keylane-tenth", "keylane", share=0.1)),
        (Target("cpu_ns", 1.25, ("keylane-tenth",)),),
    ),
    *make_request_workloads(),
    *make_sleep_workloads(10, 1_000, Data(records=1_000_000, partitions=1, keys=20_000), 200_000),
    *make_sleep_workloads(100, 10_000, Data(records=1_000_000, keys=200_000), 100_000),
    Workload(
        "cpu-bound",
        "A CPU-bound handler",
        Data(records=50_000),
        (replace(KEYLANE, cores=2), Contestant("keylane-one-core", "keylane", cores=1)),
        (Target("rate", 1.8, ("keylane-one-core",)),),
        arguments={"handler": "compute", "steps": 50_000},
        metrics=("rate", "cpu_ns"),
    ),
    Workload(
        "latency",
        "From produce to handler at 10,000 records/s",
        Data(records=30_000),
        (KEYLANE, *BARE_LOOPS),
        (Target("p99_us", 1, BARE_LOOP_NAMES),),
        "latency",
        {"handler": "latency", "rate": 10_000},
        metrics=("p99_us", "p50_us", "cpu_ns"),
        rounds=9,
    ),
    Workload(
        "produce",
        "Idempotent producer, 100 B records",
        Data(records=4_000_000),
        (KEYLANE, FRANZ, JAVA, replace(RDKAFKA, share=0.5)),
        (Target("cpu_ns", 0.5, ("franz-go", "java", "rdkafka")),),
        "produce",
    ),
    Workload(
        "http",
        "keylane run into a local HTTP server",
        Data(records=200_000),
        (CLI, Contestant("wrk", "wrk")),
        (Target("rate", 0.8, ("wrk",)),),
        "http",
        {"concurrency": 64},
        metrics=("rate", "cpu_ns"),
    ),
    Workload(
        "handover",
        "A member joins, then the other leaves",
        Data(records=1_000_000),
        # A member learns of a rebalance by heartbeat. Java's default interval is 3 s, and keylane's is 500 ms.
        (KEYLANE, JAVA, Contestant("java-fast-heartbeat", "java", {"heartbeat.interval.ms": 500})),
        (Target("moved_ms", 1_000), Target("stayed_ms", 100), Target("repeated", 0)),
        "handover",
        {"rate": 2_400},
        metrics=("moved_ms", "stayed_ms", "repeated"),
    ),
    Workload(
        "stuck-key",
        "A failing key with a tenth of the records, 16 MiB budget",
        Data(records=2_000_000, value_bytes=500, partitions=1, hot_share=0.1),
        (Contestant("keylane", "keylane", {"stuck": 1}), Contestant("keylane-healthy", "keylane", {"stuck": 0})),
        (Target("rate", 0.9, ("keylane-healthy",)), WITHIN_BUDGET),
        arguments={"handler": "hot", "buffer_mib": BUDGET_MIB},
        metrics=("rate", "cpu_ns", "rss_mib"),
    ),
    Workload(
        "blocked",
        "Blocked handlers, 500 partitions of highly compressible zstd, 16 MiB budget",
        Data(records=200_000, value_bytes=10_000, partitions=500, codec="zstd", batch_bytes=1_000_000, blank=1),
        (KEYLANE,),
        (WITHIN_BUDGET,),
        arguments={"handler": "blocked", "blocked_ms": 3_000, "buffer_mib": BUDGET_MIB},
        metrics=("rss_mib",),
        rounds=1,
    ),
    make_console_workload("console-consume", "The consume command"),
    make_console_workload("console-produce", "The produce command"),
    Workload(
        "console-list",
        "topics --list",
        Data(records=1_000),
        TOOLS,
        (Target("elapsed_ms", 1 / 20, ("kafka-tools",)),),
        "list",
        metrics=("elapsed_ms",),
    ),
)
