"""Speaks through a framework's own class, with only the address and the key changed.

Usage: listen.py CLIENT ADDRESS KEY TEXT. Writes 24 kHz PCM to standard output.
"""

import asyncio
import sys


async def livekit(plugin, base_url, key, text):
    import aiohttp
    from livekit.plugins import cartesia, openai

    async with aiohttp.ClientSession() as http:
        if plugin == "cartesia":
            tts = cartesia.TTS(base_url=base_url, api_key=key, http_session=http)
        else:
            tts = openai.TTS(base_url=base_url, api_key=key)
        async with tts:
            tts.prewarm()
            return [(e.frame.sample_rate, bytes(e.frame.data)) async for e in tts.synthesize(text)]


async def pipecat(kind, base_url, key, text):
    from pipecat.frames import frames
    from pipecat.services.cartesia import tts as cartesia
    from pipecat.services.openai import tts as openai
    from pipecat.tests.utils import run_test

    service = getattr(openai if "OpenAI" in kind else cartesia, kind)(
        base_url=base_url, api_key=key
    )
    turn = [frames.LLMFullResponseStartFrame(), frames.LLMTextFrame(text)]
    down, up = await run_test(service, frames_to_send=[*turn, frames.LLMFullResponseEndFrame()])
    if errors := [frame.error for frame in up if isinstance(frame, frames.ErrorFrame)]:
        raise RuntimeError(errors)
    return [(f.sample_rate, f.audio) for f in down if isinstance(f, frames.TTSAudioRawFrame)]


async def sdk(route, base_url, key, text):
    from cartesia import Cartesia

    output = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24_000}
    fields = {
        "model_id": "sonic-3",
        "transcript": text,
        "voice": "default",
        "output_format": output,
    }
    with Cartesia(base_url=base_url, api_key=key) as client:
        if route == "bytes":
            return [(24_000, client.tts.generate(**fields).read())]
        events = list(client.tts.generate_sse(**fields, add_timestamps=True))
    for event in events:
        type(event).model_validate(event.to_dict())
    words = [word for e in events if e.type == "timestamps" for word in e.word_timestamps.words]
    assert words == text.split() and events[-1].type == "done"
    return [(24_000, event.audio) for event in events if event.type == "chunk"]


CLIENTS = {
    "livekit": (livekit, "openai", "http://{}/v1"),
    "livekit-cartesia": (livekit, "cartesia", "http://{}"),
    "pipecat": (pipecat, "OpenAITTSService", "http://{}/v1"),
    "pipecat-realtime": (pipecat, "OpenAIRealtimeTTSService", "ws://{}/v1/realtime"),
    "pipecat-cartesia": (pipecat, "CartesiaHttpTTSService", "http://{}"),
    "sdk-bytes": (sdk, "bytes", "http://{}"),
    "sdk-sse": (sdk, "sse", "http://{}"),
}


def main(client, address, key, text):
    listen, kind, url = CLIENTS[client]
    for rate, audio in asyncio.run(listen(kind, url.format(address), key, text)):
        assert rate == 24_000
        sys.stdout.buffer.write(audio)


if __name__ == "__main__":
    main(*sys.argv[1:])
