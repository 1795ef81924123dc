"""Writes the transcript of a voice that has none, and checks that of one that has."""

from __future__ import annotations

import asyncio
import re
from dataclasses import replace

from stretto.engine import Engine, InputError, OverloadedError, SynthesisError, Transcript, Voice
from stretto.server.voices.fields import checked_transcript
from stretto.server.wer import disagree

UNSPOKEN = re.compile(r"^.*<\|\w+\|>")  # CosyVoice's instruction, up to <|endofprompt|>
# Of Whisper's probability of no speech, which is about 0.6 for noise and under 0.1 for speech.
MOST_NO_SPEECH = 0.4


async def hear(engine: Engine, voice: Voice) -> tuple[Voice, dict[str, object]]:
    """The voice to store, and the reply's further fields. A given transcript is never replaced."""
    code, known = voice.language.removeprefix("all_"), engine.recogniser()[1].languages or ()
    try:
        transcript = await engine.transcribe(voice.clip, language=code if code in known else None)
    except (OverloadedError, SynthesisError) as error:
        if not voice.text:
            raise
        return voice, {"warnings": [f"The transcript was not checked. {error}"]}

    heard, warnings = _speech(transcript), list(transcript.warnings)
    if not heard:
        outcome = "the transcript may be wrong" if voice.text else "the voice has no transcript"
        warnings.append(f"No words were heard in the clip, so {outcome}.")
    elif voice.text:
        if await asyncio.to_thread(disagree, UNSPOKEN.sub("", voice.text), heard):
            warnings.append(
                "The transcript does not match the clip, and a wrong one makes a voice repeat or "
                f'drop words. What was heard: "{heard}"'
            )
    else:
        try:  # A recogniser knows more languages than the model that is to read its words.
            transcribed = replace(voice, text=checked_transcript(heard))
            await asyncio.to_thread(engine.check_voice, transcribed)
            voice = transcribed
        except InputError as error:
            warnings.append(f"What was heard was not stored. {error}")
    return voice, {"heard": heard, "warnings": warnings}


def _speech(transcript: Transcript) -> str:
    """The text, unless it is what a recogniser writes for noise."""
    doubts = [passage.details.get("no_speech_prob") for passage in transcript.passages]
    is_noise = doubts and all(isinstance(d, float) and d > MOST_NO_SPEECH for d in doubts)
    return "" if is_noise or not any(map(str.isalnum, transcript.text)) else transcript.text
