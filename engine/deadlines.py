"""Who goes next, and how much time there is to spare: pure functions of a `Snapshot`.

A *listener* is a stream that is being played. Its *slack* is the audio that it has yet to hear. A
*starting* stream has no audio yet. *Background* work is what nobody is listening to: an unstreamed
request, or a stream whose caller has stopped reading.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stretto.engine.costs import CostModel
from stretto.engine.sequence import NONE, RequestState, Segment, SegmentStatus
from stretto.engine.table import Table

Flags = NDArray[np.bool_]
Numbers = NDArray[np.float64]
Indices = NDArray[np.intp]

SAFETY = 1.5  # costs are averages, and any one piece of work may take this much longer
MARGIN_SECONDS = 0.1  # for the encoder's delay and the way to the listener
MOST_LOAD = 0.85  # the share of the device that may be promised to listeners
COMFORT_SECONDS = 2.0  # a stream with this much slack takes turns with background work
BATCH_SECONDS = 0.05  # a prefill or vocoder batch stops growing at this cost
START_CHUNKS = 3  # a new stream needs this many in quick succession, so it waits for time for all
STARVED_SECONDS = 2.0  # background work that is this overdue keeps new streams waiting
BUFFER_SECONDS = 20.0  # a request with this much audio unread starts no new segment
IDLE_SECONDS = 0.25  # a caller has stopped reading once it is this far behind real time
MOST_HOST_LAG = 0.035  # new streams wait while the event loop is later than this
CHUNK_TURNS, PLAN_TURNS = 8, 3  # of the event loop: between a stream's chunks, and between plans
STEP_SECONDS, MOST_STEPS = 0.015, 40  # the bounds of one plan's run of steps
RANK = 1e9  # seconds between ranks of urgency, so that a rank outweighs any wait


@dataclass
class HostDelay:
    """How far Python is behind, in seconds, as lately measured on a GPU's host."""

    lag: float = 0.0  # of the event loop, in running what is due
    plan: float = 0.0  # from making a plan to having its result, less its time on the device

    @property
    def chunk(self) -> float:
        """What it can add between one of a stream's chunks and the next."""
        return CHUNK_TURNS * max(self.lag, self.plan)


class Snapshot(NamedTuple):
    """Every segment in flight at one moment. Each array has an element for each."""

    now: float
    host: HostDelay
    background_due: float  # when background work has its next turn
    indices: Indices  # in the scheduler's table
    models: Indices
    # Whose it is. A segment that is ahead of its turn, or waits for its caller, is none of these.
    listener: Flags
    starting: Flags
    background: Flags
    # What it needs next
    wants_prefill: Flags
    decoding: Flags
    cramped: Flags  # it would be decoding, if it had wider rows
    has_chunk: Flags  # ready for the vocoder
    # Where it stands
    ahead: Flags
    has_slot: Flags
    working: Flags  # it is decoding, or has a chunk ready or on the device
    held_back: Flags  # its caller has enough audio unread
    waits_for_text: Flags
    slack: Numbers  # infinite unless it is a listener
    served_at: Numbers
    steps_needed: Numbers  # for its next chunk
    steps_in_flight: Numbers
    steps_left: Numbers  # that can still be scheduled
    room: Numbers  # of those, how many its rows can take
    token_seconds: Numbers
    passes: Numbers  # of each of its chunks
    passes_left: Numbers
    effort: Numbers
    # The device's seconds
    prefill_cost: Numbers
    step_cost: Numbers
    chunk_cost: Numbers  # for one pass


def stopped_reading(played_until: Any, unread_seconds: Any, now: float) -> Any:
    """Whether a stream has audio waiting, and has played all that it has read. Takes arrays too.

    What lies in a socket's buffers counts as read, so only a clock can tell that nobody listens.
    """
    return (unread_seconds > 0) & (played_until + IDLE_SECONDS < now)


def is_held_back(unread_seconds: Any, stopped: Any) -> Any:
    return (unread_seconds >= BUFFER_SECONDS) | (stopped & (unread_seconds >= COMFORT_SECONDS))


def take_snapshot(
    segments: Table[Segment],
    requests: Table[RequestState],
    costs: Sequence[CostModel],
    now: float,
    host: HostDelay,
    background_due: float,
) -> Snapshot:
    indices = segments.indices()
    segment = segments.select(indices)
    request = requests.select(segment(Segment.request_index).astype(np.intp))
    models = segment(Segment.model_index).astype(np.intp)
    rates = np.array([(c.prefill.each, c.step.each, c.vocoder.each) for c in costs])[models].T

    status, ahead = segment(Segment.status), segment(Segment.ahead)
    has_slot, positions = segment(Segment.slot) != NONE, segment(Segment.pending_positions)
    complete = status == SegmentStatus.VOCODING.value
    drawing = (status == SegmentStatus.DECODING.value) | (
        (status == SegmentStatus.PREFILLING.value) & segment(Segment.draws)
    )
    cramped = segment(Segment.cramped)
    decoding = drawing & ~cramped

    # A chunk waits for one token past its end. That way it is known to be the last or not, and
    # boundaries depend on token positions alone.
    generated, vocoded = segment(Segment.generated), segment(Segment.vocoded)
    size, limit = segment(Segment.chunk_size), segment(Segment.limit)
    incremental = segment(Segment.incremental)
    needed = np.where(incremental, vocoded + size + 1, limit)
    steps_needed = np.where(complete, 0, np.maximum(needed - generated, 0))
    on_vocoder, has_tokens = segment(Segment.chunk_in_flight), has_slot & (steps_needed == 0)
    has_chunk = has_tokens & ~(ahead | on_vocoder)
    chunk_tokens = np.where(complete & ~incremental, np.minimum(size, generated - vocoded), size)
    waits_for_text = (status == SegmentStatus.PAUSED.value) & (positions == 0) & ~has_tokens

    streamed, playing = request(RequestState.streamed), request(RequestState.playing)
    played_until, unread = request(RequestState.played_until), request(RequestState.unread_seconds)
    stopped = streamed & stopped_reading(played_until, unread, now - host.lag)
    held_back = is_held_back(unread, stopped)
    own_turn, heard = ~(ahead | waits_for_text), streamed & ~stopped
    listener = own_turn & heard & playing
    wanted = has_slot | ~held_back
    token_seconds, in_flight = segment(Segment.token_seconds), segment(Segment.steps_in_flight)
    passes, effort = segment(Segment.passes), segment(Segment.effort)
    pass_tokens = (chunk_tokens + segment(Segment.chunk_context)) * effort / passes
    return Snapshot(
        now, host, background_due, indices, models,
        listener=listener,
        starting=own_turn & heard & ~playing & wanted,
        background=own_turn & ~heard & wanted,
        wants_prefill=(positions > 0) & wanted,
        decoding=decoding,
        cramped=cramped,
        has_chunk=has_chunk,
        ahead=ahead,
        has_slot=has_slot,
        working=decoding | has_tokens,
        held_back=held_back,
        waits_for_text=waits_for_text,
        slack=np.where(listener, played_until - now + unread, inf),
        served_at=request(RequestState.served_at),
        steps_needed=steps_needed,
        steps_in_flight=in_flight,
        steps_left=limit - generated - in_flight,
        room=segment(Segment.capacity) - generated - in_flight,
        token_seconds=token_seconds,
        passes=passes,
        passes_left=segment(Segment.passes_left),
        effort=effort,
        prefill_cost=positions * rates[0],
        step_cost=rates[1],
        chunk_cost=pass_tokens * token_seconds * rates[2],
    )  # fmt: skip


def spare_seconds(s: Snapshot) -> float:
    """How long other work may take, if every listener's next chunk is still to be on time.

    Each listener waits for the chunks of those before it. Steps serve a whole batch at once, so
    only each model's longest wait for tokens counts.
    """
    order = _sorted(s.listener & (s.has_slot | ~s.held_back), s.slack)
    if not len(order):
        return inf
    work = (s.passes_left * s.chunk_cost + s.prefill_cost)[order].cumsum()
    waits, models = (s.steps_needed * s.step_cost)[order], s.models[order]
    for model in set(models.tolist()):
        work += np.maximum.accumulate(waits * (models == model))
    return float((s.slack[order] - SAFETY * work).min()) - MARGIN_SECONDS - s.host.chunk


def stream_capacity(s: Snapshot, costs: Sequence[CostModel], model: int) -> int:
    """How many more streams of a model can be kept up with. An idle device takes at least one.

    Slack alone cannot tell: it grows while there is capacity, and hides an overload until late.
    """
    live = s.listener | (s.starting & s.has_slot)
    if not live.any():
        return 1
    overdue = s.now - max(s.background_due, s.served_at.min(where=s.background, initial=inf))
    if s.host.lag > MOST_HOST_LAG or overdue > STARVED_SECONDS:
        return 0
    if not costs[model].vocoder.each:  # a model's first stream goes alone, to show what one costs
        return int(not (live & (s.models == model)).any())
    load = 0.0
    for index in set(s.models[live].tolist()):
        own = live & (s.models == index)
        load += own.sum() * costs[index].stream_load(s.effort[own].mean())
        load += costs[index].step.each / s.token_seconds[own].min()
    effort = s.effort.max(where=s.starting & ~s.has_slot & (s.models == model), initial=1)
    return max(0, int((MOST_LOAD - load) / costs[model].stream_load(effort)))


def admission_order(s: Snapshot) -> Indices:
    """The segments that may be prefilled now, the strongest claim first."""
    turn, first_chunk_due = s.now >= s.background_due, (s.starting & s.working).any()
    at_ease = not first_chunk_due and not (s.working & (s.slack < COMFORT_SECONDS)).any()
    scores = _ranked(
        np.where(s.listener, s.slack, s.served_at - s.now),
        s.has_slot & (s.listener | s.starting),  # paused streams that have their next part
        s.listener,
        s.background & turn,
        s.starting,
        s.background & at_ease,
        s.ahead & (turn or not first_chunk_due),
    )
    return _sorted(s.wants_prefill & (scores < inf), scores)


def has_time_to_prefill(
    s: Snapshot, i: int, cost: float, spare: float, *, joins_batch: bool
) -> bool:
    """Whether to admit segment `i`, which brings its batch to this cost."""
    if joins_batch and cost > BATCH_SECONDS:
        return False
    if cost <= spare or (s.has_slot[i] and not s.background[i]):  # A stream under way goes on.
        return True
    if joins_batch:
        return bool(s.listener[i])
    # Waiting helps nobody if this is the most urgent listener, or if no listener can be served.
    return bool(s.listener[i] and i == s.slack.argmin()) or not (s.listener & s.working).any()


def urgency(s: Snapshot) -> Numbers:
    """For tokens and audio. The lowest goes first, and infinity not at all."""
    turn, spare = s.now >= s.background_due, spare_seconds(s)
    # A background chunk can be a whole segment. It waits until it harms nobody.
    longest = spare if (s.listener & s.working).any() else inf
    if not turn and (s.starting & s.working).any():
        longest = min(longest, BATCH_SECONDS / 5)
    eligible = s.working & ~s.ahead & ~(s.background & s.has_chunk & (s.chunk_cost > longest))

    short_of_comfort = s.slack < COMFORT_SECONDS
    # A chunk of many passes lets those who come while it is being made go first.
    due = s.served_at + SAFETY * (s.passes - 1) * s.chunk_cost * ~s.listener
    scores = _ranked(
        np.where(short_of_comfort, s.slack, due - s.now),
        s.background & turn,
        s.starting,
        short_of_comfort,
        eligible,
    )
    scores[~eligible] = inf
    first = scores.argmin()
    if s.has_chunk[first] or not s.background[first]:
        cost = s.chunk_cost[first] * (START_CHUNKS if s.starting[first] else 1)
    else:
        cost = s.step_cost[first]
    # If serving the first would make a listener late, every listener comes before it.
    return np.where(s.listener & eligible, s.slack - RANK, scores) if cost > spare else scores


def steps_to_take(s: Snapshot, members: Flags, wanted: float) -> int:
    """For one plan of a batch, whose most urgent segment wants this many."""
    steps_a_second = 1 / (s.step_cost[members.argmax()] or inf)
    # In a crowd someone always needs just one more, and each plan costs the host the same.
    steps = min(max(wanted, np.count_nonzero(members) / 2), STEP_SECONDS * steps_a_second)
    # The device has to stay busy for as long as a late host takes to make the next plan.
    steps = max(steps, PLAN_TURNS * s.host.lag * steps_a_second)
    most = min(s.steps_left[members].max(), s.room[members].min(), MOST_STEPS)
    return max(1, int(min(steps, most)))


def vocoder_batch(s: Snapshot, scores: Numbers, first: int) -> Indices:
    """The most urgent chunk, and others of its model. All arrive at once, so within any slack."""
    queue = _sorted(s.has_chunk & (s.models == s.models[first]) & (scores < inf), scores)
    if s.effort[first] > 1 and not s.chunk_cost[first]:  # One pass goes alone, to show its cost.
        return queue[:1]
    slack = s.slack.min(where=s.working, initial=inf)
    budget = max(min(BATCH_SECONDS, slack / 2), BATCH_SECONDS / 5)
    return queue[: max(1, s.chunk_cost[queue].cumsum().searchsorted(budget, "right"))]


def _sorted(chosen: Flags, keys: Numbers) -> Indices:
    found = chosen.nonzero()[0]
    return found[keys[found].argsort(kind="stable")]


def _ranked(within: Numbers, *ranks: Flags) -> Numbers:
    """Scores by the first rank that each is in, and then by `within`. Infinite if it is in none."""
    scores = np.full(len(within), inf)
    for rank in reversed(range(len(ranks))):
        scores[ranks[rank]] = RANK * rank
    return scores + within
