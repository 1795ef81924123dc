"""Joins short segments, for the families that speak a very short text badly."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Part = TypeVar("Part")


def joined(
    parts: Iterable[Part],
    is_short: Callable[[Part], bool],
    join: Callable[[Part, Part], Part | None],
) -> Iterator[Part]:
    """A short part joins the one after it, or failing that the one before.

    `join` gives None if the two would be too long. Parts are read no further ahead than is needed.
    """
    before: list[Part] = []  # at most one, which a short part may yet join
    for part in _joined_onwards(parts, is_short, join):
        if before and is_short(part) and (both := join(before[0], part)) is not None:
            before = [both]
        else:
            yield from before
            before = [part]
    yield from before


def _joined_onwards(
    parts: Iterable[Part],
    is_short: Callable[[Part], bool],
    join: Callable[[Part, Part], Part | None],
) -> Iterator[Part]:
    rest = iter(parts)
    for part in rest:
        while is_short(part) and (following := next(rest, None)) is not None:
            if (both := join(part, following)) is None:
                yield part
            part = following if both is None else both
        yield part
