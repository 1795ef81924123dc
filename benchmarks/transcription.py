"""Live speech beside a long transcription: stalls, the least slack, and time to first audio.

python -P benchmarks/transcription.py --model openai/whisper-tiny
Without --model, the recogniser is a tiny VibeVoice-ASR of random weights.
"""

import argparse
import asyncio
import io
import statistics
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import soundfile

from stretto.engine import Engine, Request
from stretto.server.wer import word_error_rate

TESTS = Path(__file__).parent.parent / "tests"
SENTENCES = (TESTS / "sentences.txt").read_text(encoding="utf-8").splitlines()


async def beside(engine, work, streams):
    """Listeners hear three sentences at a time, in real time, for as long as the work lasts."""
    firsts, slacks, seeds = [], [], count()

    async def listener():
        for seed in seeds:
            text = " ".join(SENTENCES[3 * seed % 96 :][:3])
            with await engine.stream(Request(text=text, seed=seed)) as stream:
                dry_at = None
                async for chunk in stream:
                    now = time.monotonic()
                    if dry_at is None:
                        firsts.append(stream.first_audio_seconds)
                    else:
                        slacks.append(dry_at - now)
                    dry_at = max(dry_at or now, now) + len(chunk) / stream.sample_rate
            await asyncio.sleep(dry_at - time.monotonic())

    async with asyncio.TaskGroup() as group:
        listeners, began = [], time.monotonic()
        working = asyncio.ensure_future(work)
        for _ in range(streams):
            await asyncio.sleep(0.3)
            listeners.append(group.create_task(listener()))
        result = await working
        for task in listeners:
            task.cancel()
    print(
        f"{time.monotonic() - began:.1f} s, {len(firsts)} streams, "
        f"{sum(slack < 0 for slack in slacks)} stalls in {len(slacks)} chunks, "
        f"least slack {min(slacks):.2f} s, first audio {1000 * statistics.median(firsts):.0f} ms "
        f"at the median and {1000 * max(firsts):.0f} ms at worst"
    )
    return result


async def main(model, minutes, streams):
    async with Engine({"starter": "starter", "recogniser": model}) as engine:
        speech = await engine.synthesize(Request(text=(text := " ".join(SENTENCES[:20])), seed=0))
        repeats = int(np.ceil(60 * minutes * speech.sample_rate / len(speech.samples)))
        samples, file = np.tile(speech.samples, repeats), io.BytesIO()
        soundfile.write(file, samples, speech.sample_rate, format="FLAC")

        print("Speech alone:", end=" ")
        await beside(engine, asyncio.sleep(10), streams)
        print(f"Beside {len(samples) / speech.sample_rate:.0f} s of audio:", end=" ")
        heard = await beside(engine, engine.transcribe(file.getvalue()), streams)
    errors = word_error_rate(" ".join([text] * repeats), heard.text)
    print(f"{errors:.1%} word errors.", *heard.warnings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--streams", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.model:
            sys.path.append(str(TESTS))
            from support.standins_vibevoice import RATE, write_checkpoint

            write_checkpoint(Path(folder), segment=60 * RATE)
        asyncio.run(main(options.model or folder, options.minutes, options.streams))
