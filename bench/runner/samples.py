"""The keys and values that writers cycle through, as files of lines. A fixed seed makes them repeatable."""

import hashlib
import random
from array import array
from collections.abc import Callable, Iterator
from itertools import accumulate, cycle, islice
from pathlib import Path

from .model import BenchError, Data
from .programs import BUILD

HOT_KEY = "key-00000000"
VALUE = '{{"id":{},"customer":"c-{:07}","amount":{},"note":"{}"}}'
BYTES_AROUND_NOTE = len(VALUE.format(10**9, 0, 1000, ""))
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]
WORDS = [first + second + third for first, second, third in zip(*(iter(SYLLABLES),) * 3, strict=True)] + SYLLABLES


def hash_parameters(*parameters: object) -> str:
    return hashlib.sha256(repr(parameters).encode()).hexdigest()[:10]


def write_if_missing(name: str, generate_lines: Callable[[], Iterator[str]]) -> Path:
    path = BUILD / "samples" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with partial.open("w") as file:
            file.writelines(f"{line}\n" for line in generate_lines())
        partial.rename(path)
    return path


def get_keys_file(data: Data) -> Path:
    sample_count = min(data.records, max(10 * data.keys, 100_000))

    def generate_lines() -> Iterator[str]:
        generator, ranks = random.Random(1), range(1, data.keys + 1)
        weights = array("d", accumulate(rank**-data.skew for rank in ranks))
        for _ in range(sample_count):
            hot = generator.random() < data.hot_share
            yield HOT_KEY if hot else f"key-{generator.choices(ranks, cum_weights=weights)[0]:08}"

    return write_if_missing(
        f"keys-{hash_parameters(sample_count, data.keys, data.skew, data.hot_share)}", generate_lines
    )


def count_hot_records(data: Data) -> int:
    with get_keys_file(data).open() as file:
        hot = bytes(line.strip() == HOT_KEY for line in file)
    cycles, rest = divmod(data.records, len(hot))
    return cycles * sum(hot) + sum(hot[:rest])


def get_note_bytes(data: Data) -> int:
    """Returns the length of a value's `note` field, which pads the value to `data.value_bytes`."""
    if data.value_bytes < BYTES_AROUND_NOTE:
        raise BenchError(f"value_bytes must be at least {BYTES_AROUND_NOTE}")
    return data.value_bytes - BYTES_AROUND_NOTE


def get_values_file(data: Data) -> Path:
    length = get_note_bytes(data)

    def generate_lines() -> Iterator[str]:
        generator = random.Random(2)
        # More than a batch holds, so that a codec never sees a value twice.
        for index in range(2_000_000 // data.value_bytes + 1):
            note = "x" * length if data.blank else " ".join(generator.choices(WORDS, k=length // 3 + 1))[:length]
            yield VALUE.format(10**9 + index, generator.randrange(10**7), generator.randrange(1000, 10_000), note)

    return write_if_missing(f"values-{hash_parameters(data.value_bytes, data.blank)}", generate_lines)


def get_console_input_file(data: Data) -> Path:
    def generate_lines() -> Iterator[str]:
        return islice(cycle(get_values_file(data).read_text().splitlines()), data.records)

    return write_if_missing(f"lines-{hash_parameters(data.records, data.value_bytes, data.blank)}", generate_lines)
