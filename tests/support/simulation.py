"""The scheduler on a fake clock, with a device that only takes time."""

from collections import deque
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np
import torch

from stretto.engine.cells import Cells
from stretto.engine.input_processor import SEGMENTS_IN_FLIGHT
from stretto.engine.plans import Outcome, Prefill, Step
from stretto.engine.scheduler import Scheduler
from stretto.engine.sequence import ModelState, Pool, RequestState, SegmentStatus, StateMemory
from stretto.kernels.cache import CacheShape
from stretto.models.contract import Cadence, Prompt, Sequel, Span, Spec
from stretto.models.request import Sampling

RATE, TOKEN_SECONDS, LOOKAHEAD = 1000, 0.025, 22
WORKING = SegmentStatus.DECODING, SegmentStatus.VOCODING
SAMPLING = Sampling(1, 0, 1, 1, 0, 0, 1000)
SPEC = Spec(RATE, CacheShape(1, 1, 32, 2000), SAMPLING, 0, 0, torch.device("cpu"), torch.float32)
PROMPT = Prompt(spans=(Span(50),), cadence=Cadence(TOKEN_SECONDS, (32, 12, 24, 48)))


@dataclass(frozen=True)
class Device:
    """Seconds for each kind of work: a fixed part, and a part that grows with the batch."""

    prefill: tuple = (0.001, 0.002)
    step: tuple = (0.0005, 0.0001)
    vocoder: tuple = (0.004, 0.07)  # for a second of audio


GPU = Device(prefill=(0.003, 0.0001), step=(0.001, 0.000008), vocoder=(0.003, 0.001))


@dataclass(eq=False)
class Caller:
    arrives: float
    segments: list  # their lengths, in tokens
    streamed: bool = True
    model: int = 0
    prompt: Prompt = PROMPT
    buffer: float = inf  # it reads no more than this many seconds ahead of its playback
    reads: float = inf  # and no more than this many in all
    pause: float = 0.0  # it writes nothing for this long after the first segment's text ...
    pauses_within: bool = False  # ... or after half of that
    leaves: float = inf  # seconds after it arrives

    request: RequestState = None
    first_audio: float = None
    finished: float = None
    heard_until: float = 0.0
    stalled: float = 0.0
    overloaded: float = 0.0  # how long it waited while listeners were using all the memory
    samples: int = 0
    unwritten: deque = field(default_factory=deque)
    paused: bool = False


class SecondHalf(Sequel):
    def __init__(self, caller):
        self.caller, self.taken = caller, False

    def resumes_after(self, stop):
        return not self.taken

    def take(self, tokens):
        self.taken = not self.caller.paused
        return replace(self.caller.prompt, spans=(Span(5),)) if self.taken else None

    def recompute(self, tokens):
        return replace(self.caller.prompt, spans=(Span(55 + len(tokens)),))

    def rewind(self):
        self.taken = False


class Simulation:
    def __init__(self, device=None, rows=32, max_queue=10_000, models=1, memory=0, cells=0):
        self.device, self.now, self.plans = device or Device(), 0.0, []
        self.rng = np.random.default_rng(0)
        self.scheduler = Scheduler(max_queue, lambda: self.now)
        shared = Pool(rows), StateMemory(memory), Cells(cells, 2000) if cells else None
        self.models = [
            ModelState(str(n), SPEC, shared[0], Pool(rows), *shared[1:]) for n in range(models)
        ]
        self.callers = []
        for model in range(models):  # the warm-up
            self.run([Caller(0, [64], model=model)])
        self.plans.clear()

    def submit(self, caller):
        caller.request = RequestState(self.models[caller.model], SAMPLING, streamed=caller.streamed)
        caller.unwritten, caller.paused = deque(caller.segments), caller.pause > 0
        self.now += 1e-6  # so that no two arrive together
        self.scheduler.add_request(caller.request)
        self.callers.append(caller)

    def run(self, callers, until=inf):
        """Arrivals and `until` count from now."""
        for caller in callers:
            caller.arrives += self.now
        coming, until = deque(sorted(callers, key=lambda c: c.arrives)), until + self.now
        while (coming or self.callers) and self.now < until:
            while coming and coming[0].arrives <= self.now:
                self.submit(coming.popleft())
            self.tick()
        return callers

    def tick(self):
        for caller in self.callers:
            self.write(caller)
        began, overloaded = self.now, self.listeners_use_all_the_memory()
        if plan := self.scheduler.schedule():
            self.plans.append(plan)
            self.scheduler.update(plan, self.execute(plan))
        else:
            self.now += 0.02
        for caller in self.callers:
            caller.overloaded += (self.now - began) * (overloaded and caller.first_audio is None)
            self.listen(caller)
        self.callers = [caller for caller in self.callers if caller.finished is None]

    def listeners_use_all_the_memory(self):
        if not (size := self.models[0].memory.size):
            return False
        heard = (caller.request for caller in self.callers if caller.heard_until > self.now)
        segments = (segment for request in heard for segment in request.segments)
        return size == sum(each.prompt.state_bytes for each in segments if each.status in WORKING)

    def write(self, caller):
        """As the input processor would. A segment's key is its length."""
        scheduler, request = self.scheduler, caller.request
        if self.now > caller.arrives + caller.leaves:
            scheduler.abort(request, RuntimeError("cancelled"))
        if request.ended:
            return
        if caller.paused and self.now > caller.arrives + caller.pause:
            caller.paused = False
            scheduler.forgive_gap(request)
            scheduler.offer_text(request)
        room = SEGMENTS_IN_FLIGHT if request in scheduler.running else 1
        while caller.unwritten and len(request.segments) < room:
            first = len(caller.unwritten) == len(caller.segments)
            if caller.paused and not first:
                break
            sequel = SecondHalf(caller) if first and caller.pauses_within else None
            scheduler.add_segment(
                request, replace(caller.prompt, sequel=sequel), caller.unwritten.popleft()
            )
        if not (caller.unwritten or caller.paused):
            scheduler.close_input(request)

    def execute(self, plan):
        outcome = Outcome()
        if isinstance(plan, Prefill):
            (fixed, each), units = self.device.prefill, len(plan.admissions)
        elif isinstance(plan, Step):
            (fixed, each), units = plan.steps * np.array(self.device.step), len(plan.rows)
            owners = map(self.scheduler._segments.records.get, plan.model.rows.owners[plan.rows])
            stops = np.arange(plan.steps)[:, None] == list(map(tokens_left, owners))
            outcome.tokens = np.stack([0 * stops, stops], axis=2)
        else:
            (fixed, each), units = self.device.vocoder, 0
            for index, chunk in enumerate(plan.chunks):
                tokens = chunk.stop - chunk.start + LOOKAHEAD * (chunk.last - (chunk.start == 0))
                outcome.audio[index] = np.zeros(round(tokens * TOKEN_SECONDS * RATE), np.float32), 1
                extra = (LOOKAHEAD / 3 + chunk.prompt.cadence.context) * (chunk.start == 0)
                units += (tokens + extra) * TOKEN_SECONDS
        outcome.seconds = (fixed + each * units) * self.rng.uniform(0.8, 1.2)
        self.now += outcome.seconds
        return outcome

    def listen(self, caller):
        request = caller.request
        while request.output and caller.samples < caller.reads * RATE:
            if caller.heard_until > self.now + caller.buffer:
                break
            audio, _ = self.scheduler.read(request)
            if caller.first_audio is None:
                caller.first_audio, caller.heard_until = self.now - caller.arrives, self.now
            caller.stalled += max(0, self.now - caller.heard_until)
            caller.heard_until = max(caller.heard_until, self.now) + len(audio) / RATE
            caller.samples += len(audio)
        if request.ended and (request.error or not request.output):
            caller.finished = self.now - caller.arrives

    def assert_pools_are_full(self):
        assert not self.scheduler.waiting and not self.scheduler.running
        for model in self.models:
            assert not model.memory.taken
            assert not model.cells or model.cells.free == [(0, model.cells.size)]
            for pool in (model.rows, model.slots):
                assert sorted(pool.free) == list(range(pool.size)) and (pool.owners < 0).all()


def tokens_left(segment):
    halved = segment.prompt.sequel and not segment.prompt.sequel.taken
    return segment.key // (2 if halved else 1) - segment.generated


def assert_served(callers):
    for caller in callers:
        assert caller.samples == sum(caller.segments) * round(TOKEN_SECONDS * RATE)
        assert not caller.streamed or caller.pause or caller.stalled == 0
