"""What a card holds, by the engine's own budget and allocator."""

from dataclasses import replace
from unittest.mock import patch

import torch
from transformers import HubertConfig, HubertModel

from stretto.engine import allocator, memory
from stretto.engine.cells import Cells
from stretto.engine.sequence import ModelState, Pool, RequestState, Segment, StateMemory
from stretto.models.checkpoints.weights import weight_bytes
from stretto.models.gpt_sovits.roberta import UNUSED_LAYERS, Bert
from support.real_sizes import CUDA
from support.standins import noise_sovits

GIB = 2**30
SENTENCE = "The train for the coast leaves from the second platform."  # 4 s
ROBERTA_LARGE = {
    "vocab_size": 21_128,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_hidden_layers": 24 - UNUSED_LAYERS,
}


def sized_sovits():
    """v2 in float16, beside HuBERT and RoBERTa. The tiny model's prompts are as long as its own."""
    with torch.device("meta"):
        parts = HubertModel(HubertConfig()), Bert(ROBERTA_LARGE).half()
    model, real = noise_sovits(), noise_sovits("v2", "meta", torch.float16)
    shared = dict(enumerate(map(weight_bytes, parts)))
    model.spec = replace(real.spec, device=CUDA, shared_bytes=shared)
    return model


def held(spec, prompt, free_bytes, tokens=0):
    """How many such streamed segments are admitted at once, each with room for so many tokens."""
    with patch.object(memory, "device_bytes", lambda _: free_bytes):
        budget = memory.Budget(spec, None, None)
    budget.fit([spec], 1)
    size, room = budget.caches[spec.cache], StateMemory(budget.limit - budget.used([spec]))
    pools = Pool(size.rows), Pool(budget.slots(size.rows)), room, Cells.of(spec.cache, *size)
    sampling = replace(spec.sampling, min_new_tokens=tokens)
    request = RequestState(ModelState("", spec, *pools), sampling, streamed=True)
    for count in range(size.rows):
        segment = Segment(request, prompt, 0)
        segment.limit = max(min(prompt.most_tokens, sampling.max_new_tokens), tokens)
        if allocator.shortage(segment, background=False):
            return count
        allocator.allocate(segment)
        if room.taken > room.size:
            return count
    return size.rows
