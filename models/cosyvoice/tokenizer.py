"""Qwen2's byte-level BPE, with the tags that CosyVoice adds in code and in no published file."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from pathlib import Path

from stretto.models.errors import LoadError

Tokenize = Callable[[str], list[int]]

END_OF_PROMPT = "<|endofprompt|>"
FIRST_TAG = 151_643
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_V2_TAGS = f"""
    <|endoftext|> <|im_start|> <|im_end|> {END_OF_PROMPT} [breath] <strong> </strong> [noise]
    [laughter] [cough] [clucking] [accent] [quick_breath] <laughter> </laughter> [hissing] [sigh]
    [vocalized-noise] [lipsmack] [mn]
"""
_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
_INITIALS = "b p m f d t n l g k h j q x zh ch sh r z c s y w"
# Finals that can have a neutral tone, and those that cannot. The tone goes on the capital.
_NEUTRAL_FINALS = "A Ai An Ang Ao E Ei En Eng I iAn In Ing iU O Ong Ou U uAng uE Un uO"
_OTHER_FINALS = "Er iA iAng iAo iE iOng uA uAi uAn uI Ü"
_TONES = "\u0304\u0301\u030c\u0300"


def tags(version: int) -> list[str]:
    """In the order of their ids. v3 can be told a word's phones, or a syllable's pinyin."""
    if version == 2:
        return _V2_TAGS.split()
    phones = [vowel + stress for vowel in _VOWELS.split() for stress in ("", "0", "1", "2")]
    toned = {
        unicodedata.normalize("NFC", "".join(c.lower() + tone * c.isupper() for c in final))
        for final in f"{_NEUTRAL_FINALS} {_OTHER_FINALS}".split()
        for tone in _TONES
    }
    pinyin = toned - {"ēr", "ǖ"} | {"vè", *_INITIALS.split(), *_NEUTRAL_FINALS.lower().split()}
    sounds = sorted({*phones, *_CONSONANTS.split(), *pinyin})
    return [*_V2_TAGS.split(), "<|endofsystem|>", *(f"[{sound}]" for sound in sounds)]


def load_tokenizer(vocabulary: Path, merges: Path, version: int) -> Tokenize:
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    try:
        tokenizer = Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
    except Exception as error:  # the library raises nothing narrower
        raise LoadError(f"{vocabulary} and {merges.name} cannot be read: {error}") from error
    if (size := tokenizer.get_vocab_size()) != FIRST_TAG:
        raise LoadError(f"{vocabulary} has {size:,} tokens, and Qwen2's has {FIRST_TAG:,}.")
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.add_special_tokens(tags(version))
    # A lone surrogate, which JSON can carry, becomes a question mark.
    return lambda text: tokenizer.encode(text.encode(errors="replace").decode()).ids
