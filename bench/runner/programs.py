"""Builds each program on first use and returns the command that starts it."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from .model import BenchError, Program
from .process import Command, run_command

BENCH = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BENCH_BUILD_DIR", BENCH / "build")).resolve()
KAFKA = BENCH.parent / "scripts/kafka"
JAVA_CLIENT = "4.4.0"
# The client that Parallel Consumer is built on. It uses a class that 4.4 no longer has.
PARALLEL_CONSUMER_CLIENT = "3.9.1"


def print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@cache
def build_program(program: Program) -> Command:
    match program:
        case "keylane":
            return build_rust(BENCH / "keylane", "keylane", "bench-keylane")
        case "cli":
            return build_rust(BENCH.parent / "crates/keylane-cli", "keylane", "keylane")
        case "rdkafka" | "krafka":
            return build_rust(BENCH / "peers/rust", "rust-peers", program)
        case "franz":
            run_command([find_program("go"), "build", "-o", BUILD / "franz", "."], BENCH / "peers/go")
            return [BUILD / "franz"]
        case "java":
            return build_java(JAVA_CLIENT)
        case "parallel":
            return build_java(PARALLEL_CONSUMER_CLIENT)
        case "kafka":
            return [KAFKA]
        case "kcat" | "wrk":
            return [find_program(program)]


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BenchError(f"{name} is not on the PATH: install it, or exclude the contestants that need it with --only")


def build_rust(package: Path, target: str, binary: str) -> Command:
    print_progress(f"building {binary}")
    run_command([find_program("cargo"), "build", "--release", "--bin", binary, "--target-dir", BUILD / target], package)
    return [BUILD / target / "release" / binary]


def find_jdk_tool(tool: str) -> str:
    home = os.environ.get("JAVA_HOME")
    return find_program(f"{home}/bin/{tool}" if home else tool)


def build_java(client_version: str) -> Command:
    source, output = BENCH / "peers/java", BUILD / f"java-{client_version}"
    libraries, classes = output / "lib", output / "classes"
    pom, cached_pom = (source / "pom.xml").read_text(), libraries / "pom.xml"
    if not cached_pom.exists() or cached_pom.read_text() != pom:
        print_progress("fetching the Java peers' libraries")
        shutil.rmtree(libraries, ignore_errors=True)
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={libraries}"]
        run_command([find_program("mvn"), "-B", "-q", f"-Dkafka.version={client_version}", *goal], source)
        cached_pom.write_text(pom)
    files, main_class = sorted(source.glob("src/bench/*.java")), classes / "bench/Main.class"
    if not main_class.exists() or main_class.stat().st_mtime < max(
        file.stat().st_mtime for file in (*files, cached_pom)
    ):
        lints = ["-Xlint:all,-classfile,-path", "-Werror", "-proc:none"]
        run_command([find_jdk_tool("javac"), "--release", "17", *lints, "-cp", libraries / "*", "-d", classes, *files])
    options = ["-Xms512m", "-Xmx512m", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [find_jdk_tool("java"), *options, "-cp", f"{classes}:{libraries}/*", "bench.Main"]
