"""Voices and api_v2 fields for GPT-SoVITS, from the recorded clips."""

from stretto.engine import Voice, decode_clip
from stretto.models.voice import Clip
from support.standins import REFERENCE

MAIN, OTHER = (
    decode_clip((REFERENCE / f"recorded/{name}.wav").read_bytes())
    for name in ("reference", "auxiliary")
)
VOICES = [
    None,
    Voice(MAIN, "The morning train was late again, so we walked home."),
    Voice(MAIN, auxiliary=(OTHER,)),
    Voice(Clip(MAIN.samples[::-1].copy(), 16_000), "你好，世界。"),
]
FIELDS = {
    "text": "Our teacher sold the horse at night.",
    "text_lang": "en",
    "ref_audio_path": "Main.wav",
    "prompt_text": "The morning train was late again, so we walked home.",
    "prompt_lang": "en",
    "text_split_method": "cut0",
    "top_k": 1,
    "noise_scale": 0,
}
