"""Gives segments their cache rows, vocoder slots and memory. Only the scheduler calls this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from math import inf

from stretto.engine.cells import Cells, headroom
from stretto.engine.sequence import NONE, ModelState, Pool, Segment, StateMemory
from stretto.kernels.cache import Ring

Resource = Pool | Cells | StateMemory

STREAMS_RESERVE = 8  # work that nobody is listening to leaves one row and slot in this many
LIKELY_SHARE = 1 / 3  # of the guard's bound, which allows for the slowest of speakers


def resources(segment: Segment) -> list[Resource]:
    """Those that it takes from."""
    model = segment.request.model
    memory = model.memory if segment.prompt.state_bytes else None
    return [each for each in (model.rows, model.slots, model.cells, memory) if each]


def shortage(segment: Segment, *, background: bool) -> Resource | None:
    """What has no room for a segment. One that is ahead has to leave as much memory again."""
    model, prompt, rows = segment.request.model, segment.prompt, len(segment.prompt.spans)
    reserve = min(model.rows.size // STREAMS_RESERVE, model.rows.size - rows) if background else 0
    if len(model.rows.free) < rows + reserve:
        return model.rows
    if len(model.slots.free) <= reserve:
        return model.slots
    if cells := model.cells:
        spare = min(cells.ordinary // STREAMS_RESERVE, cells.ordinary - headroom(_columns(segment)))
        if not cells.find(_first_widths(segment), cells.ordinary - (spare if background else 0)):
            return cells
    state_bytes = prompt.state_bytes * (2 if segment.ahead else 1) + _unheld_bytes(segment)
    return None if model.memory.fits(state_bytes) else model.memory


def longest_paused(paused: Iterable[Segment], resource: Resource) -> Segment | None:
    holders = (segment for segment in paused if segment.rows and resource in resources(segment))
    return min(holders, key=lambda segment: segment.paused_at, default=None)


def allocate(segment: Segment) -> None:
    model = segment.request.model
    segment.rows = model.rows.take(len(segment.prompt.spans), segment.index)
    segment.first_row, [segment.slot] = segment.rows[0], model.slots.take(1, segment.index)
    segment.capacity = inf
    if cells := model.cells:
        segment.rings = cells.find(_first_widths(segment), cells.ordinary) or []
        cells.take(segment.rings)
        in_whole_row = _columns(segment) - max(span.length for span in segment.prompt.spans)
        if (tokens_at_first := _likely_tokens(segment)) < min(segment.limit, in_whole_row):
            segment.capacity = tokens_at_first
    model.memory.taken += segment.prompt.state_bytes + _unheld_bytes(segment)
    model.memory.holders.update(segment.prompt.shared_bytes.keys())
    if (tokens := segment.saved_tokens) is not None:
        model.tokens[segment.slot, : len(tokens)], segment.saved_tokens = tokens, None


def free_rows(segment: Segment) -> None:
    model = segment.request.model
    model.rows.give_back(segment.rows)
    if model.cells:
        model.cells.give_back(segment.rings + segment.wider_rings)
    segment.rows, segment.rings, segment.wider_rings, segment.cramped = [], [], [], False


def free(segment: Segment) -> None:
    free_rows(segment)
    if segment.has_slot:
        model, prompt = segment.request.model, segment.prompt
        model.slots.give_back([segment.slot])
        if prompt.shared_bytes:
            model.memory.holders -= Counter(prompt.shared_bytes.keys())
        model.memory.taken -= prompt.state_bytes + _unheld_bytes(segment)
        segment.slot = NONE


class Widening:
    """The segments that have filled the rows that they were first given."""

    def __init__(self) -> None:
        self._segments: list[Segment] = []

    def add(self, segment: Segment) -> None:
        segment.cramped = True
        self._segments.append(segment)

    def allocate(self) -> set[Resource]:
        """Find them rings that reach their limits, first for those that are being listened to.

        Returns the caches in which some still wait.
        """
        self._segments = [segment for segment in self._segments if segment.rows]
        self._segments.sort(key=lambda segment: segment.ahead or not segment.request.streamed)
        short: set[Resource] = set()
        for segment in self._segments:
            if segment.cramped and (cells := segment.request.model.cells) and cells not in short:
                if rings := cells.find(_widths(segment, segment.limit), cells.size):
                    cells.take(rings)
                    segment.wider_rings, segment.capacity, segment.cramped = rings, inf, False
                else:
                    short.add(cells)
        return short

    def moves(self, model: ModelState) -> dict[int, Ring]:
        """For the model's next step. The device works in order, so the old rings are free now."""
        moves: dict[int, Ring] = {}
        for segment in [each for each in self._segments if each.request.model is model]:
            if segment.wider_rings and model.cells:
                moves.update(zip(segment.rows, segment.wider_rings, strict=True))
                model.cells.give_back(segment.rings)
                segment.rings, segment.wider_rings = segment.wider_rings, []
                self._segments.remove(segment)
        return moves


def _unheld_bytes(segment: Segment) -> int:
    """Of the state that it shares, what no segment holds."""
    holders = segment.request.model.memory.holders
    return sum(size for owner, size in segment.prompt.shared_bytes.items() if not holders[owner])


def _likely_tokens(segment: Segment) -> float:
    """A prompt in parts has no known length, and so takes a whole row."""
    if segment.prompt.sequel:
        return inf
    likely = int(LIKELY_SHARE * (segment.prompt.most_tokens or segment.limit))
    return max(likely, segment.request.sampling.min_new_tokens) + 1


def _first_widths(segment: Segment) -> list[int]:
    tokens = _likely_tokens(segment)
    return _widths(segment, tokens if segment.prompt.sequel else min(tokens, segment.limit))


def _widths(segment: Segment, tokens: float) -> list[int]:
    return [int(min(span.length + tokens, _columns(segment))) for span in segment.prompt.spans]


def _columns(segment: Segment) -> int:
    return segment.request.model.spec.cache.columns
