"""Speaks through a framework's own class, with only the address and the key changed.

Usage: listen.py CLIENT ADDRESS KEY TEXT. Writes 24 kHz PCM to standard output.
"""

import asyncio
import sys
from importlib.util import find_spec
from types import SimpleNamespace


async def livekit(address, key, text):
    from livekit.plugins import openai

    async with openai.TTS(base_url=f"http://{address}/v1", api_key=key) as tts:
        tts.prewarm()
        return [(e.frame.sample_rate, bytes(e.frame.data)) async for e in tts.synthesize(text)]


async def pipecat(kind, base_url, key, text):
    if not find_spec("pipecat_resampler"):  # imported always, and not called at 24 kHz
        sys.modules["pipecat_resampler"] = SimpleNamespace(Resampler=None, StreamResampler=None)
    from pipecat.frames import frames
    from pipecat.services.openai import tts
    from pipecat.tests.utils import run_test

    service = getattr(tts, kind)(base_url=base_url, api_key=key)
    turn = [frames.LLMFullResponseStartFrame(), frames.LLMTextFrame(text)]
    down, up = await run_test(service, frames_to_send=[*turn, frames.LLMFullResponseEndFrame()])
    if errors := [frame.error for frame in up if isinstance(frame, frames.ErrorFrame)]:
        raise RuntimeError(errors)
    return [(f.sample_rate, f.audio) for f in down if isinstance(f, frames.TTSAudioRawFrame)]


def main(client, address, key, text):
    if client == "livekit":
        listening = livekit(address, key, text)
    elif client == "pipecat":
        listening = pipecat("OpenAITTSService", f"http://{address}/v1", key, text)
    else:
        listening = pipecat("OpenAIRealtimeTTSService", f"ws://{address}/v1/realtime", key, text)
    for rate, audio in asyncio.run(listening):
        assert rate == 24_000
        sys.stdout.buffer.write(audio)


if __name__ == "__main__":
    main(*sys.argv[1:])
