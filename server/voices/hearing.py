"""Writes the transcript of a voice that has none, and checks that of one that has."""

from __future__ import annotations

import asyncio
import re

from stretto.engine import Engine, InputError, OverloadedError, SynthesisError, Voice, decode_clip
from stretto.server.voices.fields import checked_language, checked_transcript
from stretto.server.wer import disagree

ADVICE = "Delete the voice and upload it again with the right ref_text"
UNSPOKEN = re.compile(r"^.*<\|\w+\|>")  # CosyVoice's instruction, up to <|endofprompt|>


async def hear(
    engine: Engine, audio: bytes, given: str | bytes, language: str
) -> tuple[str, dict[str, object]]:
    """The transcript to store, and the reply's further fields. A given one is never replaced."""
    text, language = checked_transcript(given), checked_language(language)
    clip = await asyncio.to_thread(decode_clip, audio, "audio_sample")
    code, known = language.removeprefix("all_"), engine.recogniser()[1].languages or ()
    try:
        transcript = await engine.transcribe(clip, language=code if code in known else None)
    except (OverloadedError, SynthesisError) as error:
        if not text:
            raise
        return text, {"ref_text": text, "warnings": [f"ref_text was not checked. {error}"]}

    heard, warnings = transcript.text, list(transcript.warnings)
    if text:
        if await asyncio.to_thread(disagree, UNSPOKEN.sub("", text), heard):
            warnings.append(
                f'ref_text does not match the clip, which was heard as: "{heard}". A wrong '
                f"transcript makes a voice repeat or drop words. {ADVICE}, if it is wrong."
            )
    elif not heard:
        warnings.append(f"No words were heard, so the voice has no transcript. {ADVICE}.")
    else:
        try:  # A recogniser knows more languages than the model that is to read its words.
            voice = Voice(clip, checked_transcript(heard), language)
            await asyncio.to_thread(engine.check_voice, voice)
            text = voice.text
        except InputError as error:
            warnings.append(f"What was heard was not stored. {error} {ADVICE}.")
    return text, {"ref_text": text, "heard": heard, "warnings": warnings}
