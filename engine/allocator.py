"""Gives segments their cache rows, vocoder slots and memory. Only the scheduler calls this."""

from __future__ import annotations

from collections.abc import Iterable

from stretto.engine.sequence import NONE, Pool, Segment, StateMemory

Resource = Pool | StateMemory

STREAMS_RESERVE = 8  # work that nobody is listening to leaves one row and slot in this many


def resources(segment: Segment) -> list[Resource]:
    """Those that it takes from."""
    model = segment.request.model
    return [model.rows, model.slots, *([model.memory] if segment.prompt.state_bytes else [])]


def shortage(segment: Segment, *, background: bool) -> Resource | None:
    """What has no room for a segment. One that is ahead has to leave as much memory again."""
    model, prompt, rows = segment.request.model, segment.prompt, len(segment.prompt.spans)
    reserve = min(model.rows.size // STREAMS_RESERVE, model.rows.size - rows) if background else 0
    if len(model.rows.free) < rows + reserve:
        return model.rows
    if len(model.slots.free) <= reserve:
        return model.slots
    state_bytes = prompt.state_bytes * (2 if segment.ahead else 1)
    return None if model.memory.fits(state_bytes) else model.memory


def longest_paused(paused: Iterable[Segment], resource: Resource) -> Segment | None:
    holders = (segment for segment in paused if segment.rows and resource in resources(segment))
    return min(holders, key=lambda segment: segment.paused_at, default=None)


def allocate(segment: Segment) -> None:
    model = segment.request.model
    segment.rows = model.rows.take(len(segment.prompt.spans), segment.index)
    segment.first_row, [segment.slot] = segment.rows[0], model.slots.take(1, segment.index)
    model.memory.taken += segment.prompt.state_bytes
    if (tokens := segment.saved_tokens) is not None:
        model.tokens[segment.slot, : len(tokens)], segment.saved_tokens = tokens, None


def free_rows(segment: Segment) -> None:
    segment.request.model.rows.give_back(segment.rows)
    segment.rows = []


def free(segment: Segment) -> None:
    free_rows(segment)
    if segment.has_slot:
        segment.request.model.slots.give_back([segment.slot])
        segment.request.model.memory.taken -= segment.prompt.state_bytes
        segment.slot = NONE
