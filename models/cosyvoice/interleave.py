"""A prompt whose text is still being written: 5 text tokens, then 15 of speech, and so on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from stretto.models.contract import Sequel, Span
from stretto.models.cosyvoice.llm import WINDOW, LmPrompt, Vocabulary

TEXT_BLOCK, SPEECH_BLOCK = 5, 15
Part = TypeVar("Part", bound=LmPrompt)


class PageOwner:
    """The flow keeps a stream's pages for as long as this lives."""


class Interleave(Sequel, Generic[Part]):
    """One thread extends `text` and sets `closed`, and another takes.

    All ids are rows of the input table. `opening` is read first; `text` starts with the clip's
    transcript, and `speech` is the clip. Parts are `like` this prompt, and stop by its `stop_at`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        like: Part,
        opening: Sequence[int],
        text: Sequence[int],
        speech: Sequence[int],
    ) -> None:
        self.vocabulary, self.like, self.opening, self.speech = vocabulary, like, opening, speech
        self.text, self.closed, self.text_span = list(text), False, like.text_span
        # The first part has a block of text for each of the clip's. With no clip and no opening,
        # it has one all the same.
        self._first_text = TEXT_BLOCK * (-(-len(speech) // SPEECH_BLOCK) or int(not opening))
        self.rewind()

    def preempt(self) -> None:
        self.page_owner = PageOwner()

    def rewind(self) -> None:
        self.page_owner = PageOwner()
        self._read = self._first_text
        self._later: list[tuple[int, Part]] = []  # each later part, with the tokens before it
        self._finished = False

    def first(self) -> Part | None:
        """The first part, once there is text enough to go with the whole clip."""
        if len(self.text) < self._first_text:
            return None
        inputs = [self.vocabulary.sos, *self.opening]
        for block in range(self._first_text // TEXT_BLOCK):
            inputs += self.text[block * TEXT_BLOCK :][:TEXT_BLOCK]
            inputs += self.speech[block * SPEECH_BLOCK :][:SPEECH_BLOCK]
        part = self._part(inputs, SPEECH_BLOCK - len(self.speech) % SPEECH_BLOCK, ())
        return replace(part, sequel=self)

    def resumes_after(self, stop: NDArray[np.int64]) -> bool:
        return not self._finished

    def take(self, tokens: NDArray[np.int64]) -> Part | None:
        closed = self.closed  # before the text, which may grow in between
        block, drawn = self.text[self._read : self._read + TEXT_BLOCK], tokens[:, 0].tolist()
        if len(block) < TEXT_BLOCK and not closed:
            return None
        self._read += len(block)
        recent = [*drawn, self.vocabulary.fill]
        for count, _ in reversed(self._later[-WINDOW:]):
            recent.insert(count, self.vocabulary.fill)
        self._finished = len(block) < TEXT_BLOCK
        if self._finished:  # Upstream feeds the last speech token a second time here.
            inputs = [*drawn[-1:], *block, self.vocabulary.task]
            part = replace(self._part(inputs, self.like.stop_at, recent), unfinished=False)
        else:
            part = self._part(block, len(drawn) + SPEECH_BLOCK, recent)
        self._later.append((len(drawn), part))
        return part

    def recompute(self, tokens: NDArray[np.int64]) -> Part:
        first = self.first()
        assert first is not None
        pieces, start = [first.inputs], 0
        for stop, part in self._later:
            pieces += [tokens[start:stop, 0], part.inputs]
            start = stop
        inputs = np.concatenate(pieces)
        return replace(self._later[-1][1], spans=(Span(len(inputs)),), inputs=inputs)

    def _part(self, inputs: Sequence[int], stop_at: int, recent: Sequence[int]) -> Part:
        return replace(
            self.like,
            spans=(Span(len(inputs)),),
            text_span=self.text_span,
            inputs=np.array(inputs, np.int64),
            stop_at=min(stop_at, self.like.stop_at),
            least=0,
            unfinished=True,
            recent=recent[-WINDOW:],
        )
