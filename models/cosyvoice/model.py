"""CosyVoice as the contract's `Model`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from stretto.kernels.linear import pack_linears
from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.contract import Cadence, Model, Reader, Span, Spec
from stretto.models.cosyvoice.conditioning import (
    LONGEST_CLIP,
    SHORTEST_CLIP,
    Conditioner,
    Context,
    divide,
)
from stretto.models.cosyvoice.flow.encoders import LOOKAHEAD
from stretto.models.cosyvoice.flow.layers import CHUNK_TOKENS, MOST_SPEECH_TOKENS
from stretto.models.cosyvoice.flow.network import Flow
from stretto.models.cosyvoice.flow.streams import FlowStreams
from stretto.models.cosyvoice.hift.network import Hift
from stretto.models.cosyvoice.interleave import Interleave
from stretto.models.cosyvoice.llm import LanguageModel, LmDecoder
from stretto.models.cosyvoice.memory import Memory
from stretto.models.cosyvoice.text import LANGUAGES, Sentence
from stretto.models.cosyvoice.vocoder import SILENT_TOKENS, CosyPrompt, CosyVocoder
from stretto.models.cosyvoice.voices import SAMPLE_RATE
from stretto.models.errors import InputError
from stretto.models.layers.packed_conv import tile_convolutions
from stretto.models.precision import Need, allows_tf32, choose_dtype, dtype_names
from stretto.models.request import Request, Sampling
from stretto.models.text.clean import has_speech
from stretto.models.text.segment import size
from stretto.models.voice import Voice

DEFAULTS = Sampling(
    temperature=1.0,
    top_k=25,
    top_p=0.8,
    repetition_penalty=1.0,
    noise_scale=1.0,
    min_new_tokens=0,
    max_new_tokens=MOST_SPEECH_TOKENS,
)
COLUMNS = 3328  # a transcript, a text, a clip and the speech, each at its longest
TOKEN_SECONDS = 0.04
FEWEST_PER_TEXT_TOKEN, MOST_PER_TEXT_TOKEN = 2, 20  # speech tokens; upstream's bounds
SHORTEST_RUNAWAY = 75  # tokens; a word that is drawn out to a lower bound just ends there
# A segment whose text is still coming takes sentences up to this many tokens.
INTERLEAVED_TEXT = 60
# The speech that memory is reserved for: a slow speaker's, or 10 s while the text is still coming.
EXPECTED_PER_LETTER, EXPECTED_INTERLEAVED = 2, 250


def place(
    lm: LanguageModel, flow: Flow, hift: Hift, device: torch.device, asked: torch.dtype | None
) -> None:
    """Move the networks to the device, each in its own dtype."""
    dtype = choose_dtype(Need.RANGE, device, asked)
    lm.place(device, dtype)
    flow.to(device, dtype)
    hift.to(device, choose_dtype(Need.WAVEFORM, device, asked))
    hift.tf32 = allows_tf32(device, asked)


class CosyVoice(Model):
    def __init__(
        self,
        lm: LanguageModel,
        flow: Flow,
        hift: Hift,
        conditioner: Conditioner,
        shared_bytes: Mapping[int, int] = {},
        files: tuple[Path, ...] = (),
        revision: str | None = None,
    ) -> None:
        self.lm, self.flow, self.hift, self.conditioner = lm, flow, hift, conditioner
        self.version = conditioner.version
        pack_linears(lm)
        pack_linears(flow)
        tile_convolutions(hift.decoder)
        self.memory = Memory(flow, hift)
        pools = FlowStreams.fixed_bytes(flow) + 2 * hift.slot_bytes  # HiFT has rows of no slot
        self.spec = Spec(
            sample_rate=SAMPLE_RATE,
            cache=lm.qwen.config.cache_shape(COLUMNS),
            sampling=DEFAULTS,
            weight_bytes=weight_bytes(lm, flow, hift) + pools,
            shared_bytes=shared_bytes,
            slot_bytes=FlowStreams.slot_bytes(flow) + hift.slot_bytes,
            device=lm.table.device,
            dtype=lm.table.dtype,
            clones=True,
            clip_seconds=(SHORTEST_CLIP, LONGEST_CLIP),
            elastic=True,
            languages=LANGUAGES,
            files=files,
            revision=revision,
            family="cosyvoice",
            precision=dtype_names(
                llm=lm.table.dtype, flow=flow.like.dtype, hift=hift.decoder.pre.weight.dtype
            ),
        )

    def check_voice(self, voice: Voice) -> None:
        self.conditioner.check(voice)

    def prompts(self, request: Request) -> Iterator[CosyPrompt]:
        instruction, text = divide(request.text)
        if not has_speech(text):
            raise InputError("The text has nothing to speak: no words or numbers.", "input")
        context = self.conditioner.context(request)
        for sentence in self.conditioner.text.segments(
            request, text, len(instruction), context.spoken
        ):
            yield self.prompt(sentence, context, request)

    def prompt(
        self, sentence: Sentence, context: Context, request: Request, *, growing: bool = False
    ) -> CosyPrompt:
        """A `growing` segment will take more sentences, so this one does not bound its speech."""
        vocabulary, voiced = self.lm.vocabulary, len(context.voice.tokens)
        text = vocabulary.text([*context.instruction, *context.transcript, *sentence.ids])
        inputs = [vocabulary.sos, *text, vocabulary.task, *context.speech]
        length, sampling = context.counted + len(sentence.ids), request.sampling(DEFAULTS)
        most = MOST_PER_TEXT_TOKEN * max(length, INTERLEAVED_TEXT * growing)
        most = max(most, sampling.min_new_tokens)
        longest = min(most, sampling.max_new_tokens)
        # The first chunk fills up the voice's last one. These are upstream's hops.
        first = -voiced % CHUNK_TOKENS + CHUNK_TOKENS + LOOKAHEAD
        cadence = Cadence(TOKEN_SECONDS, (first, 50, 100), request.speed)
        if request.stream:
            likely = EXPECTED_INTERLEAVED if growing else EXPECTED_PER_LETTER * size(sentence.text)
            expected = min(max(likely, sampling.min_new_tokens), longest)
            reserved = self.memory.streamed(context.voice, cadence, expected, longest)
        else:  # One pass makes the voice's mel, and all of the speech.
            cadence = replace(cadence, sizes=(DEFAULTS.max_new_tokens,), context=voiced)
            reserved = self.memory.whole(context.voice, cadence, longest)
        return CosyPrompt(
            spans=(Span(len(inputs)),),
            cadence=cadence,
            pause_samples=int(SAMPLE_RATE * (request.pause or 0)),
            most_tokens=max(most, SHORTEST_RUNAWAY),
            fewest_tokens=FEWEST_PER_TEXT_TOKEN * len(sentence.ids),
            silent_tokens=SILENT_TOKENS[self.version],
            text_span=(sentence.start, sentence.end),
            state_bytes=reserved.state_bytes,
            shared_bytes=reserved.shared_bytes,
            most_kept=reserved.most_kept,
            inputs=np.array(inputs, np.int64),
            stop_at=most,
            least=FEWEST_PER_TEXT_TOKEN * length,
            voice=context.voice,
            streamed=request.stream,
        )

    def reader(self, request: Request) -> Reader:
        return InterleavingReader(self, request)

    def decoder(self, rows: int) -> LmDecoder:
        return LmDecoder(self.lm, rows)

    def vocoder(self, slots: int) -> CosyVocoder:
        return CosyVocoder(self.version, self.flow, self.hift, slots)


class InterleavingReader(Reader):
    """Reads on from piece to piece in one row, and starts another when that has text enough.

    Sentences that are known to be all of a segment, or are too short to go with the clip's
    blocks, are spoken at once in the ordinary way.
    """

    model: CosyVoice
    _context: Context | None = None
    _open: Interleave[CosyPrompt] | None = None
    _size = 0  # of the text in `_open` or on its way there

    def write(self, text: str, offset: int) -> Iterator[CosyPrompt]:
        model, request = self.model, self.request
        context = self._context = self._context or model.conditioner.context(request)
        instruction, text = divide(text) if not offset else ("", text)
        held: list[Sentence] = []
        start = offset + len(instruction)
        for sentence in model.conditioner.text.segments(request, text, start, context.spoken):
            if self._size + len(sentence.ids) > INTERLEAVED_TEXT:
                self.close()
                yield from (model.prompt(each, context, request) for each in held)
                held = []
            self._size += len(sentence.ids)
            if self._open:
                self._extend(self._open, sentence)
            else:
                held.append(sentence)
        if held:
            yield from self._begin(held, context)

    def close(self) -> None:
        if self._open:
            self._open.closed = True
        self._open, self._size = None, 0

    def _begin(self, sentences: list[Sentence], context: Context) -> list[CosyPrompt]:
        model, request, vocabulary = self.model, self.request, self.model.lm.vocabulary
        like = model.prompt(sentences[0], context, request, growing=True)
        text = vocabulary.text([*context.instruction, *context.transcript, *sentences[0].ids])
        cut = len(context.instruction) if model.version == 3 else 0
        interleave = Interleave(vocabulary, like, text[:cut], text[cut:], context.speech)
        for sentence in sentences[1:]:
            self._extend(interleave, sentence)
        if self._size <= 2 * INTERLEAVED_TEXT and (first := interleave.first()):
            self._open = interleave
            return [first]
        self._size = 0
        return [model.prompt(sentence, context, request) for sentence in sentences]

    def _extend(self, interleave: Interleave[CosyPrompt], sentence: Sentence) -> None:
        interleave.text_span = interleave.text_span[0], sentence.end
        interleave.text += self.model.lm.vocabulary.text(
            self.model.conditioner.text.after(sentence)
        )
