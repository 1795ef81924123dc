"""Speaks a bot's turns through a stock Cartesia client, with only the address and the key changed.

Usage: converse.py CLIENT ADDRESS KEY TURNS. TURNS is JSON: for each turn, the writer's `script` of
tokens and pauses in seconds, and optionally after how many seconds of sound to `interrupt` it.
Prints, for each turn, the seconds of sound played and the framework's record of what was said.
"""

import asyncio
import json
import sys
import time
from contextlib import suppress

import numpy as np

RATE = 24_000


async def written(script):
    for step in script:
        if isinstance(step, str):
            yield step
        await asyncio.sleep(0.01 if isinstance(step, str) else step)


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def sound_seconds(audio):
    """The milliseconds that are not silent."""
    samples = np.frombuffer(bytes(audio), "<i2")
    return samples[: len(samples) // 24 * 24].reshape(-1, 24).any(axis=1).sum() / 1000


async def pipecat(address, key, turns, mode):
    import pyaudio
    from pipecat.frames import frames
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineWorker
    from pipecat.processors.aggregators.llm_context import LLMContext
    from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
    from pipecat.services.cartesia.tts import CartesiaTTSService
    from pipecat.services.tts_service import TextAggregationMode
    from pipecat.transports.local.audio import LocalAudioTransport, LocalAudioTransportParams
    from pipecat.workers.runner import WorkerRunner

    tts = CartesiaTTSService(
        url=f"ws://{address}/tts/websocket",
        api_key=key,
        text_aggregation_mode=TextAggregationMode[mode],
    )
    speaker = LocalAudioTransport(LocalAudioTransportParams(audio_out_enabled=True)).output()
    context, errors, started = LLMContext(), [], []
    worker = PipelineWorker(Pipeline([tts, speaker, LLMAssistantAggregator(context)]))
    worker.add_event_handler("on_pipeline_started", lambda *_: started.append(True))
    worker.add_event_handler("on_pipeline_error", lambda _, frame: errors.append(frame.error))

    async def write(script):
        await worker.queue_frame(frames.LLMFullResponseStartFrame())
        async for token in written(script):
            await worker.queue_frame(frames.LLMTextFrame(token))
        await worker.queue_frame(frames.LLMFullResponseEndFrame())

    async def speak(script, interrupt=None):
        before = len(context.messages)
        pyaudio.played.clear()
        writing = asyncio.create_task(write(script))
        if interrupt:
            await until(lambda: errors or sound_seconds(pyaudio.played) >= interrupt)
            writing.cancel()
            await worker.queue_frame(frames.InterruptionFrame())
        await until(lambda: errors or len(context.messages) > before)
        size = None
        while size != (size := len(pyaudio.played)):  # noqa: ASYNC110
            await asyncio.sleep(1)  # The record is made as the last word begins.
        if errors:
            raise RuntimeError(errors)
        return bytes(pyaudio.played), " ".join(m["content"] for m in context.messages[before:])

    runner = WorkerRunner()
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    try:
        await until(lambda: started or errors)
        return [await speak(**turn) for turn in turns]
    finally:
        await runner.cancel()
        await running


async def livekit(address, key, turns):
    import aiohttp
    from livekit.agents import Agent, AgentSession
    from livekit.agents.voice import io
    from livekit.agents.voice.transcription import TranscriptSynchronizer
    from livekit.plugins import cartesia

    class Speaker(io.AudioOutput):
        """Plays in real time, as a room does."""

        def __init__(self):
            super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))
            self.played, self._frames, self._playing = bytearray(), asyncio.Queue(), None

        async def capture_frame(self, frame):
            await super().capture_frame(frame)
            self._frames.put_nowait(bytes(frame.data))
            self._playing = self._playing or asyncio.create_task(self._play())

        def flush(self):
            super().flush()
            if self._playing:
                self._frames.put_nowait(None)

        def clear_buffer(self):
            if self._playing:
                self._playing.cancel()

        async def _play(self):
            self.on_playback_started(created_at=time.time())
            busy_until, finished = 0, False
            with suppress(asyncio.CancelledError):
                while (audio := await self._frames.get()) is not None:
                    for at in range(0, len(audio), 960):
                        self.played += (piece := audio[at : at + 960])
                        busy_until = max(busy_until, time.monotonic()) + len(piece) / 2 / RATE
                        await asyncio.sleep(busy_until - time.monotonic() - 0.03)
                finished = True
            self._frames, self._playing = asyncio.Queue(), None
            position = len(self.played) / 2 / RATE
            self.on_playback_finished(playback_position=position, interrupted=not finished)

    async def speak(script, interrupt=None):
        before = len(session.history.messages())
        speaker.played.clear()
        speech = session.say(written(script))
        if interrupt:
            await until(lambda: errors or sound_seconds(speaker.played) >= interrupt)
            session.interrupt()
        await until(lambda: errors or speech.done())
        if errors:
            raise errors[0]
        said = session.history.messages()[before:]
        return bytes(speaker.played), " ".join(message.text_content for message in said)

    async with aiohttp.ClientSession() as http:
        session = AgentSession(
            tts=cartesia.TTS(base_url=f"http://{address}", api_key=key, http_session=http),
            use_tts_aligned_transcript=True,
            vad=None,
            turn_handling={"turn_detection": "manual"},  # the default may use LiveKit's cloud
        )
        speaker, errors = Speaker(), []
        paced = TranscriptSynchronizer(next_in_chain_audio=speaker, next_in_chain_text=None)
        session.output.audio, session.output.transcription = paced.audio_output, paced.text_output
        session.on("error", lambda event: errors.append(event.error.error))
        await session.start(Agent(instructions=""), record=False)
        try:
            return [await speak(**turn) for turn in turns]
        finally:
            await session.aclose()
            await paced.aclose()


async def sdk(address, key, turns):
    """It plays nothing, so an interruption is a cancel, and its record is the words received."""
    from cartesia import AsyncCartesia

    async def speak(script, interrupt=None):
        output = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": RATE}
        context = socket.context(voice="default", output_format=output, add_timestamps=True)

        async def write():
            async for token in written(script):
                await context.push(token)
            await context.push("", flush=True)
            await context.no_more_inputs()

        writing, audio, words, kinds = asyncio.create_task(write()), b"", [], []
        async for reply in context.receive():
            type(reply).model_validate(reply.to_dict())
            kinds.append(reply.type)
            if reply.type == "chunk":
                audio += reply.audio or b""
            elif reply.type == "timestamps":
                words += reply.word_timestamps.words
            if interrupt and sound_seconds(audio) >= interrupt:
                writing.cancel()
                await context.cancel()
                break
        else:
            assert kinds[-1] == "done" and kinds.count("flush_done") == 1, reply
        return audio, " ".join(words)

    urls = {"base_url": f"http://{address}", "websocket_base_url": f"ws://{address}"}
    async with (
        AsyncCartesia(api_key=key, **urls) as client,
        client.tts.websocket_connect() as socket,
    ):
        return [await speak(**turn) for turn in turns]


def main(client, address, key, turns):
    converse = {
        "pipecat": lambda *args: pipecat(*args, "SENTENCE"),
        "pipecat-tokens": lambda *args: pipecat(*args, "TOKEN"),
        "livekit": livekit,
        "sdk": sdk,
    }[client]
    for audio, record in asyncio.run(converse(address, key, json.loads(turns))):
        print(json.dumps([sound_seconds(audio), record]))


if __name__ == "__main__":
    main(*sys.argv[1:])
