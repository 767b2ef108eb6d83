"""The runner's command line, and the rounds of a workload."""

import argparse
import shlex
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from fnmatch import fnmatch
from pathlib import Path
from statistics import median

from . import clients, commands, report
from .cluster import Cluster, start_local_cluster
from .handover import measure_handover
from .model import METRICS, BenchError, Measurements, Result, TrialKind, Workload
from .programs import BUILD, build_program, print_progress
from .trial import Trial
from .workloads import WORKLOADS

TRIAL_FUNCTIONS: dict[TrialKind, Callable[[Trial], Measurements]] = {
    "consume": clients.measure_consumer,
    "latency": clients.measure_latency,
    "produce": clients.measure_producer,
    "handover": measure_handover,
    "http": commands.measure_http,
    "console-consume": commands.measure_console_consumer,
    "console-produce": commands.measure_console_producer,
    "list": commands.measure_topic_listing,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Runs keylane and its peers in turn on real Kafka.")
    add = parser.add_argument
    add("workloads", nargs="*", default=["headline"], help="names or patterns, or 'all' (default: headline)")
    add("--list", action="store_true", help="list the workloads and their contestants")
    add("--only", default="*", metavar="NAMES", help="contestants, as comma-separated names or patterns")
    add("--scale", type=float, default=1.0, help="multiply the number of records")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="change the data or a handler's argument")
    add("--rounds", type=int, help="runs of each contestant (default: 3 for most workloads)")
    add("--timeout", type=float, default=180, help="seconds that one run may take (default: 180)")
    add("--bootstrap", metavar="HOST:PORT", help="use this cluster, and start none")
    add("--tls-bootstrap", metavar="HOST:PORT", help="that cluster's TLS listener")
    add("--ca", type=Path, help="the PEM certificate of the CA for that listener")
    add("--keep", action="store_true", help="leave the runner's own cluster and its data for the next run")
    add("--commands", action="store_true", help="write the data, keep the cluster, and print commands to run by hand")
    add("--out", type=Path, default=BUILD / "results", help="the directory for tables, JSON and charts")
    add("--merge", action="store_true", help="keep the results of other workloads that --out already holds")
    return parser.parse_args()


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(pattern == "all" or fnmatch(name, pattern) for pattern in patterns)


def apply_options(workload: Workload, options: argparse.Namespace) -> Workload:
    data, arguments = asdict(workload.data), dict(workload.arguments)
    for pair in options.set:
        name, _, value = pair.partition("=")
        if name in data:
            try:
                data[name] = type(data[name])(value)
            except ValueError:
                raise BenchError(f"--set {pair}: expected a value like {data[name]}") from None
        elif name in arguments or name in ("concurrency", "buffer_mib") or "." in name:
            arguments[name] = value
        else:
            raise BenchError(f"--set {pair}: {workload.name} has only {', '.join([*data, *arguments])}")
    data["records"] = max(1, round(data["records"] * options.scale))
    return replace(
        workload,
        data=replace(workload.data, **data),
        arguments=arguments,
        contestants=tuple(item for item in workload.contestants if matches_any(item.name, options.only.split(","))),
        rounds=options.rounds or workload.rounds,
    )


def select_workloads(options: argparse.Namespace) -> list[Workload]:
    for pattern in options.workloads:
        if not any(matches_any(workload.name, [pattern]) for workload in WORKLOADS):
            raise BenchError(f"no workload matches {pattern}: see --list")
    matching = (
        apply_options(workload, options) for workload in WORKLOADS if matches_any(workload.name, options.workloads)
    )
    if selected := [workload for workload in matching if workload.contestants]:
        return selected
    raise BenchError(f"no contestant matches {options.only}: see --list")


def measure_workload(workload: Workload, trials: list[Trial]) -> Result:
    runs: dict[str, list[Measurements]] = {trial.contestant.name: [] for trial in trials}
    failures = {}
    if workload.rounds > 1:
        # A warm-up run, so that the first contestant does not pay for a cold page cache and broker. A failure is
        # reported when it repeats in a round.
        with suppress(BenchError):
            TRIAL_FUNCTIONS[workload.kind](trials[0])
    for round_index in range(workload.rounds):
        # Each round starts with another contestant, so that none always follows the same one.
        first = round_index % len(trials)
        for trial in trials[first:] + trials[:first]:
            name, primary_metric = trial.contestant.name, workload.metrics[0]
            if name in failures:
                continue
            try:
                runs[name].append(TRIAL_FUNCTIONS[workload.kind](trial))
                outcome = (
                    f"{METRICS[primary_metric].format(runs[name][-1][primary_metric])} {METRICS[primary_metric].label}"
                )
            except BenchError as error:
                failures[name] = str(error)
                outcome = f"failed: {error}"
            print_progress(f"{workload.name}, round {round_index + 1}, {name}: {outcome}")
    medians = {
        name: {metric: median(measurements[metric] for measurements in rounds) for metric in rounds[0]}
        for name, rounds in runs.items()
        if name not in failures
    }
    data = workload.data
    setup = f"records {data.records:,}, value {data.value_bytes:,} B, partitions {data.partitions:,}, "
    setup += f"keys {data.keys:,}, rounds {workload.rounds}, on {report.describe_machine()}."
    verdicts = [target.evaluate(medians) for target in workload.targets]
    return Result(workload.title, setup, list(workload.metrics), runs, medians, failures, verdicts)


def print_commands(trials: list[Trial]) -> None:
    for trial in trials:
        if trial.workload.kind != "consume":
            raise BenchError(f"{trial.workload.name} takes several steps, so it has no single command")
        command_line = clients.make_consume_command(trial, trial.cluster.get_filled_topic(trial.data))
        print(f"{shlex.join(map(str, command_line))} group=bench-$RANDOM$RANDOM")


def run_workloads(options: argparse.Namespace) -> int:
    workloads = select_workloads(options)
    for program in sorted({contestant.program for workload in workloads for contestant in workload.contestants}):
        build_program(program)
    saved = report.load_results(options.out) if options.merge else {}
    results, start = {}, time.monotonic()
    external_cluster = Cluster(options.bootstrap, options.tls_bootstrap, options.ca)
    with (
        nullcontext(external_cluster)
        if options.bootstrap
        else start_local_cluster(options.keep or options.commands) as cluster
    ):
        for workload in workloads:
            trials = [Trial(cluster, workload, contestant, options.timeout) for contestant in workload.contestants]
            if options.commands:
                print_commands(trials)
                continue
            results[workload.name] = measure_workload(workload, trials)
            print(report.format_section(workload.name, results[workload.name]), flush=True)
            report.save_results(options.out, saved | results)
    if results:
        print(report.format_summary(results))
        print_progress(f"took {time.monotonic() - start:.0f} s; the results are in {options.out}")
    return int(any(result.failures for result in results.values()))


def main() -> int:
    options = parse_options()
    if options.list:
        rows = [
            [item.name, item.title, ", ".join(contestant.name for contestant in item.contestants)] for item in WORKLOADS
        ]
        print(report.format_table([["Workload", "What", "Contestants"], *rows], "<<<"))
        return 0
    try:
        return run_workloads(options)
    except (BenchError, OSError) as error:
        print_progress(f"bench: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
