"""The functions that lengths.json names."""

from collections.abc import Iterator


def words(line: str, shortest: int = 1) -> Iterator[str]:
    yield from (word for word in line.split() if len(word) >= shortest)


def mean(lengths: list[int]) -> float | None:
    return sum(lengths) / len(lengths) if lengths else None
