"""Results as Markdown tables, which also read well in a terminal, and as JSON."""

import json
import os
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from .chart import render_chart
from .model import METRICS, Result, TargetResult


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def format_table(rows: list[list[str]], alignments: str) -> str:
    """The first row is the header. `alignments` has < or > for each column."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    columns = list(zip(alignments, widths, strict=True))
    separator = ["-" * (width - 1) + (":" if alignment == ">" else "-") for alignment, width in columns]
    return "\n".join(
        "| "
        + " | ".join(f"{cell:{alignment}{width}}" for cell, (alignment, width) in zip(row, columns, strict=True))
        + " |"
        for row in (rows[0], separator, *rows[1:])
    )


def format_section(name: str, result: Result) -> str:
    rows = [["Contestant", *(METRICS[metric].label for metric in result.metrics)]]
    for contestant, measurements in result.medians.items():
        cells = (
            METRICS[metric].format(measurements[metric]) if metric in measurements else "" for metric in result.metrics
        )
        rows.append([contestant, *cells])
    rows += [[contestant, *("failed" for _ in result.metrics)] for contestant in result.failures]
    return f"### {result.title}\n\n`{name}`: {result.setup}\n\n{format_table(rows, '<' + '>' * len(result.metrics))}\n"


def format_summary(results: Mapping[str, Result]) -> str:
    rows = [["Workload", "Target", "Measured", "Verdict"]]
    for name, result in results.items():
        for verdict in result.verdicts:
            rows.append(
                [name, verdict.target, "" if verdict.value is None else f"{verdict.value:.3f}", verdict.outcome]
            )
    return f"### Targets\n\n{format_table(rows, '<<><')}\n"


def load_results(directory: Path) -> dict[str, Result]:
    saved = json.loads((directory / "results.json").read_text())
    return {
        name: Result(**{**fields, "verdicts": [TargetResult(**verdict) for verdict in fields["verdicts"]]})
        for name, fields in saved.items()
    }


def save_results(directory: Path, results: Mapping[str, Result]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    serializable = {name: asdict(result) for name, result in results.items()}
    (directory / "results.json").write_text(json.dumps(serializable, indent=1) + "\n")
    sections = (format_section(name, result) for name, result in results.items())
    (directory / "results.md").write_text("\n".join((format_summary(results), *sections)))
    (directory / "all.svg").write_text(render_chart(results.values()))
    for name, result in results.items():
        (directory / f"{name}.svg").write_text(render_chart([result]))
