"""Puts VibeVoice-ASR together from its transformers-native checkpoint."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import torch

from stretto.models.checkpoints import hub, pretrained
from stretto.models.checkpoints.config import require
from stretto.models.errors import LoadError
from stretto.models.layers.qwen import Block, Qwen, QwenConfig
from stretto.models.precision import Need, dtype_names
from stretto.models.source import Source
from stretto.models.vibevoice_asr.chat import Chat
from stretto.models.vibevoice_asr.decoding import Writer
from stretto.models.vibevoice_asr.model import VibeVoiceAsr

REPOSITORY = "microsoft/VibeVoice-ASR-HF"


def load(source: Source) -> VibeVoiceAsr:
    folder = pretrained.locate(source, REPOSITORY, "tokenizer.json", pretrained.INDEX)
    device, dtype = source.device, source.dtype_for(Need.RANGE)
    with pretrained.reading(folder) as transformers:
        from tokenizers import Tokenizer

        if not (path := folder / "tokenizer.json").is_file():
            raise LoadError("It lacks tokenizer.json.")
        chat = Chat(Tokenizer.from_file(str(path)))
        kind = transformers.VibeVoiceAsrForConditionalGeneration
        whole = pretrained.network(kind, folder, dtype)
        parts = whole.model
        qwen = _qwen(parts.language_model, device, dtype)
    ends = parts.language_model.embed_tokens, whole.lm_head, parts.multi_modal_projector
    table, head, projector = (pretrained.placed(network, device) for network in ends)
    writer = Writer(qwen, table, head, projector, chat)
    precision = dtype_names(encoders=dtype, decoder=dtype)
    writer.spec = replace(writer.spec, revision=hub.revision_of(path), precision=precision)
    encoders = parts.acoustic_tokenizer_encoder, parts.semantic_tokenizer_encoder
    segment = whole.config.acoustic_tokenizer_chunk_size
    return VibeVoiceAsr([pretrained.placed(each, device) for each in encoders], segment, writer)


def _qwen(theirs: Any, device: torch.device, dtype: torch.dtype) -> Qwen:
    """A layer at a time, since loading passes through float32: 26 GB for all of them."""
    settings = theirs.config.to_dict()
    require(settings, model_type="qwen2")
    config = QwenConfig.read(settings)
    with torch.device("meta"):
        ours = Qwen(config)
    for index in range(config.layers):
        layer = theirs.layers.pop(0).state_dict(prefix="layers.0.")
        one = Qwen.load(replace(config, layers=1), layer | {"norm.weight": theirs.norm.weight})
        cast(Block, pretrained.placed(one.to(dtype), device).layers[0]).index = index
        ours.layers[index], ours.norm = one.layers[0], one.norm
    return ours.eval()
