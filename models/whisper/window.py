"""Decodes one window. transformers' `generate` gives no sign of output that it has cut short."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stretto.models.recognition import Checkpoint

# The thresholds are those of the Whisper paper, section 4.5.
MOST_COMPRESSION, LEAST_LOG_PROBABILITY, SILENCE = 2.4, -1.0, 0.6
TEMPERATURES = (0.0, 0.4, 0.8)  # the later ones only to get out of a loop


@dataclass(frozen=True)
class Reading:
    tokens: list[int]  # words and times
    cut: bool  # by the token limit
    scores: dict[str, float]  # under OpenAI's names

    @property
    def is_silence(self) -> bool:
        scores = self.scores
        return scores["no_speech_prob"] > SILENCE and scores["avg_logprob"] < LEAST_LOG_PROBABILITY

    @property
    def repeats(self) -> bool:
        return self.scores["compression_ratio"] > MOST_COMPRESSION


class WindowReader:
    def __init__(self, network: Any) -> None:
        self.network, self.settings, config = network, network.generation_config, network.config
        self.end: int = config.eos_token_id
        self.first_time: int = self.settings.no_timestamps_token_id + 1
        self.no_speech, self.before_context = self.first_time - 2, self.first_time - 3
        tags = getattr(self.settings, "lang_to_id", None) or {}  # an English-only model has none
        self.languages: dict[str, int] = {tag.strip("<|>"): token for tag, token in tags.items()}
        self.most_tokens: int = config.max_target_positions // 2
        self.most_context = self.most_tokens - 1

        frames, width = config.max_source_positions, config.d_model
        encoder = frames * (2 * config.encoder_attention_heads * frames + 16 * width)
        cache = 2 * config.decoder_layers * width * (frames + config.max_target_positions)
        logits = self.most_tokens * config.vocab_size
        self.working_bytes: int = (encoder + cache + logits) * network.dtype.itemsize

    def encode(self, spectrum: Tensor) -> Any:
        return self.network.get_encoder()(spectrum)

    def language_of(self, heard: Any) -> str:
        if not self.languages:
            return "en"
        ids = torch.tensor([[self.settings.decoder_start_token_id]], device=self.network.device)
        logits = self.network(encoder_outputs=heard, decoder_input_ids=ids).logits[0, 0].cpu()
        return max(self.languages, key=lambda code: float(logits[self.languages[code]]))

    def read(
        self,
        heard: Any,
        language: str,
        context: list[int],
        text_of: Callable[[list[int]], str],
        checkpoint: Checkpoint,
    ) -> Reading:
        start = [self.before_context, *context] if context else []
        start.append(self.settings.decoder_start_token_id)
        if self.languages:
            start += [self.languages[language], self.settings.task_to_id["transcribe"]]
        for temperature in TEMPERATURES:
            tokens, scores = self._draw(heard, start, temperature, checkpoint)
            text, cut = text_of(tokens).encode(), tokens[-1] != self.end
            scores["compression_ratio"] = len(text) / len(zlib.compress(text))
            reading = Reading(tokens if cut else tokens[:-1], cut, scores)
            if reading.is_silence or not reading.repeats:
                break
        return reading

    def _draw(
        self, heard: Any, start: list[int], temperature: float, checkpoint: Checkpoint
    ) -> tuple[list[int], dict[str, float]]:
        from transformers import WhisperTimeStampLogitsProcessor

        time_rules: Any = WhisperTimeStampLogitsProcessor(self.settings, begin_index=len(start))
        network, noise = self.network, torch.Generator().manual_seed(0)
        ids, cache, total, no_speech = list(start), None, 0.0, 0.0
        limit = min(len(start) + self.most_tokens, network.config.max_target_positions)
        while len(ids) < limit and ids[-1] != self.end:
            checkpoint()
            new = torch.tensor([ids if cache is None else ids[-1:]], device=network.device)
            output = network(
                encoder_outputs=heard, decoder_input_ids=new, cache=cache, use_cache=True
            )
            logits = output.logits[:, -1].float().cpu()
            if not logits.isfinite().all():
                raise FloatingPointError("The logits are not finite. Try --dtype float32.")
            if cache is None:
                opening = output.logits[0, start.index(self.settings.decoder_start_token_id)]
                no_speech = float(opening.float().softmax(0)[self.no_speech])
            cache = output.cache
            logits[:, self.settings.suppress_tokens or []] = -torch.inf
            logits[:, self.end + 1 : self.first_time] = -torch.inf
            odds = time_rules(torch.tensor([ids]), logits)[0].log_softmax(0)
            if temperature:
                ids.append(int((odds / temperature).softmax(0).multinomial(1, generator=noise)))
            else:
                ids.append(int(odds.argmax()))
            total += float(odds[ids[-1]])
        tokens = ids[len(start) :]
        scores = {"avg_logprob": total / len(tokens), "no_speech_prob": no_speech}
        return tokens, {"temperature": temperature, **scores}
