"""The scheduler on a fake clock, with a device that only takes time."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch

from stretto.engine.scheduling.jobs import SEGMENTS_IN_FLIGHT, Allowance, Job, Lane, Pool
from stretto.engine.scheduling.ledger import Ledger
from stretto.engine.scheduling.plans import Outcome, Prefill, Step
from stretto.engine.scheduling.scheduler import next_plan
from stretto.kernels.cache import CacheShape
from stretto.models.contract import Cadence, Prompt, Span, Spec
from stretto.models.request import Sampling

RATE, TOKEN_SECONDS, LOOKAHEAD = 1000, 0.025, 22
SAMPLING = Sampling(1, 0, 1, 1, 0, 0, 1000)
SPEC = Spec(RATE, CacheShape(1, 1, 32, 2000), SAMPLING, 0, 0, torch.device("cpu"), torch.float32)
PROMPT = Prompt(spans=(Span(50),), cadence=Cadence(TOKEN_SECONDS, (32, 12, 24, 48)))


@dataclass(frozen=True)
class Device:
    """Seconds for each kind of work: a fixed part, and a part that grows with the batch."""

    prefill: tuple = (0.001, 0.002)
    step: tuple = (0.0005, 0.0001)
    vocoder: tuple = (0.004, 0.07)  # for a second of audio


@dataclass(eq=False)
class Caller:
    arrives: float
    segments: list  # their lengths, in tokens
    streamed: bool = True
    reads: bool = True
    job: Job = None
    first_audio: float = None
    finished: float = None
    heard_until: float = 0.0
    stalled: float = 0.0
    samples: int = 0
    unfed: deque = field(default_factory=deque)


class Simulation:
    def __init__(self, device=None, rows=32, max_queue=10_000):
        self.device, self.now, self.plans = device or Device(), 0.0, []
        self.rng = np.random.default_rng(0)
        self.ledger = Ledger(max_queue, lambda: self.now)
        self.lane = Lane("model", SPEC, Pool(rows), Allowance())
        self.callers = []
        self.run([Caller(0, [64])])  # the warm-up
        self.plans.clear()

    def submit(self, caller):
        caller.job, caller.unfed = Job(self.lane, SAMPLING, caller.streamed), deque(caller.segments)
        self.now += 1e-6  # so that no two arrive together
        self.ledger.submit(caller.job)
        self.callers.append(caller)

    def run(self, callers, until=np.inf):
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
            while caller.unfed and len(caller.job.segments) < SEGMENTS_IN_FLIGHT:
                self.ledger.add(caller.job, PROMPT, caller.unfed.popleft())  # key = length
            if not caller.unfed:
                self.ledger.close_input(caller.job)
        if plan := next_plan(self.ledger):
            self.plans.append(plan)
            self.ledger.record(plan, self.execute(plan))
        else:
            self.now += 0.01
        for caller in self.callers:
            self.listen(caller)
        self.callers = [caller for caller in self.callers if caller.finished is None]

    def execute(self, plan):
        outcome = Outcome()
        if isinstance(plan, Prefill):
            (fixed, each), units = self.device.prefill, len(plan.admissions)
        elif isinstance(plan, Step):
            fixed, each = plan.steps * np.array(self.device.step)
            roster, units = plan.lane.roster, len(plan.rows)
            ends = [s.joined + s.key for s in map(roster.segments.get, plan.rows.tolist())]
            stops = roster.steps + np.arange(plan.steps)[:, None] == ends
            outcome.drawn = np.stack([0 * stops, stops], axis=2)
        else:
            (fixed, each), units = self.device.vocoder, 0
            for index, chunk in enumerate(plan.chunks):
                tokens = chunk.stop - chunk.start + LOOKAHEAD * (chunk.last - (chunk.start == 0))
                outcome.audio[index] = np.zeros(round(tokens * TOKEN_SECONDS * RATE)), 1
                units += (tokens + LOOKAHEAD / 3 * (chunk.start == 0)) * TOKEN_SECONDS
        outcome.seconds = (fixed + each * units) * self.rng.uniform(0.8, 1.2)
        self.now += outcome.seconds
        return outcome

    def listen(self, caller):
        while caller.reads and caller.job.unread:
            audio, _ = self.ledger.read(caller.job)
            if caller.first_audio is None:
                caller.first_audio, caller.heard_until = self.now - caller.arrives, self.now
            caller.stalled += max(0, self.now - caller.heard_until)
            caller.heard_until = max(caller.heard_until, self.now) + len(audio) / RATE
            caller.samples += len(audio)
        if caller.job.ended:
            caller.finished = self.now - caller.arrives
