"""A VibeVoice-ASR of 737,000 random values, in the published layout, with a token for each byte."""

import io

import soundfile
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import VibeVoiceAsrConfig, VibeVoiceAsrForConditionalGeneration

HOP, RATE = 3200, 24_000
MARKS = "endoftext im_start im_end object_ref_start object_ref_end box_start"
END, PLACEHOLDER = 258, 261


def write_checkpoint(folder, segment=2 * HOP, filters=2):
    """Returns transformers' own model, and the tokenizer."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{mark}|>" for mark in MARKS.split()])

    encoder = {"num_filters": filters, "depths": [1] * 7, "layer_scale_init_value": 0.5}
    config = VibeVoiceAsrConfig(
        acoustic_tokenizer_encoder_config=encoder | {"hidden_size": 8},
        semantic_tokenizer_encoder_config=encoder | {"hidden_size": 16},
        text_config={
            "vocab_size": 300,
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        },
        audio_token_id=PLACEHOLDER,
        acoustic_tokenizer_chunk_size=segment,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = VibeVoiceAsrForConditionalGeneration(config).eval().requires_grad_(False)
        for p in model.parameters():  # activations near 1, and no weight left at exactly 0 or 1
            p.normal_(std=p[0].numel() ** -0.5) if p.ndim > 1 else p.add_(0.1 * torch.randn_like(p))
    model.save_pretrained(folder, max_shard_size="2MB")
    tokenizer.save(str(folder / "tokenizer.json"))
    return model, tokenizer


def noise(samples, seed=0):
    return (0.2 * torch.randn(samples, generator=torch.Generator().manual_seed(seed))).numpy()


def audio_file(samples, rate=RATE, kind="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind)
    return file.getvalue()
