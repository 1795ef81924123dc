"""Narrates a generated EPUB with the starter, once unbroken and once killed twice, and compares.

The two run side by side, on half of the cores each. It needs Linux,
and FFmpeg's `ffprobe` and `ffmpeg`, which check the result independently.
"""

import argparse
import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from support import epubs

TARGET, CEILING = -18, -1  # LUFS, dBTP
KILLS = (30, 60)  # percent of the text
WORDS_PER_CHAPTER = 2000
PARTS = (
    "At dawn,|Later that week,|Without a word,|After the storm,|In the end,|By six o'clock,|Again",
    "the captain|her younger brother|Dr. Reyes|an old sailor|the keeper of the light|a stranger",
    "carried|mended|counted|painted|looked for|gave away|asked about|remembered|paid $3.50 for",
    "the heavy nets|12 wooden boxes|a letter from home|the broken lantern|every map they had",
    "beside the harbor wall.|before the tide turned.|and said nothing.|while the town slept."
    "|as if it mattered!|on the way to the market, where nobody was waiting.",
)


def write_book(path, words):
    """Returns its chapters' titles."""
    rng, count = random.Random(0), max(3, round(words / WORDS_PER_CHAPTER))
    pages, titles = {}, {}
    for number in range(1, count + 1):
        body, length = [f"<h1>Chapter {number}</h1>"], 0
        while length < words / count:
            sentences = range(rng.randint(1, 5))
            text = " ".join(rng.choice(part.split("|")) for _ in sentences for part in PARTS)
            body += [f"<p>{text}</p>", "<hr/>" * (rng.random() < 0.05)]
            length += len(text.split())
        pages[f"{number}.xhtml"], titles[f"{number}.xhtml"] = "".join(body), f"Chapter {number}"
    epubs.write(path, pages, titles)
    return list(titles.values())


def say(book, output, kill_at=None):
    """One run. Returns the resident MiB at each half second since its first progress."""
    command = [sys.executable, "-c", "from stretto.server.cli import app; app()", "say"]
    command += ["-f", book, "-o", output, "--srt", output.with_suffix(".vtt"), "--seed", "1"]
    command += ["--loudness", str(TARGET), "--true-peak", str(CEILING)]
    began, memory, percent, notes = time.monotonic(), [], [None], []

    def watch():
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/statm")
            if percent[0] is not None and status.exists():
                memory.append((percent[0], int(status.read_text().split()[1]) / 256))
            time.sleep(0.5)

    environment = os.environ | {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // 2))}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        threading.Thread(target=watch, daemon=True).start()
        for line in process.stderr:
            if progress := re.match(r" *(\d+)%", line):
                percent[0] = int(progress[1])
                if kill_at and percent[0] >= kill_at:
                    process.kill()
                    break
            else:
                notes.append(line.strip())
    end = f"killed at {percent[0]}%" if kill_at else "finished"
    print(f"{output.name}: {end} after {time.monotonic() - began:.0f} s.", *notes, flush=True)
    assert process.returncode == (-9 if kill_at else 0)
    return memory


def compare(first, second):
    """The passages that two resume files hold, before any gain or codec."""
    query = "SELECT key, flac FROM passages ORDER BY key"
    errors = []
    with closing(sqlite3.connect(first)) as one, closing(sqlite3.connect(second)) as other:
        for rows in zip(one.execute(query), other.execute(query), strict=True):
            assert rows[0][0] == rows[1][0]
            a, b = (soundfile.read(BytesIO(flac))[0] for _, flac in rows)
            errors.append(np.abs(a - b).max() if len(a) == len(b) else np.inf)
    return np.array(errors)


def tool(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=20_000)
    words = parser.parse_args().words
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        book, whole, resumed = folder / "book.epub", folder / "whole.m4b", folder / "resumed.m4b"
        titles = write_book(book, words)
        with ThreadPoolExecutor(1) as thread:
            unbroken = thread.submit(say, book, whole)
            for kill_at in (*KILLS, None):
                say(book, resumed, kill_at)
        memory = unbroken.result()

        print("Unbroken run's most resident MiB, by progress (100% is the assembly):")
        tenths = sorted({percent // 10 for percent, _ in memory})
        most = {n: max(mib for percent, mib in memory if percent // 10 == n) for n in tenths}
        print("  " + "  ".join(f"{10 * n}%: {mib:.0f}" for n, mib in most.items()))
        errors = compare(whole.with_suffix(".resume"), resumed.with_suffix(".resume"))
        print(
            f"{len(errors)} passages: {sum(errors == 0)} identical, {sum(errors <= 1e-3)} within "
            f"1e-3; the largest difference is {errors.max():.1e}"
        )
        print("The M4B files are the same bytes:", whole.read_bytes() == resumed.read_bytes())
        probes = [
            json.loads(tool("ffprobe", "-of", "json", "-show_chapters", path).stdout)["chapters"]
            for path in (whole, resumed)
        ]
        for chapter in probes[1]:
            times = (float(chapter[f"{edge}_time"]) for edge in ("start", "end"))
            print("  {:9.2f} to {:9.2f} s ".format(*times), chapter["tags"]["title"])
        meter = ("-af", "ebur128=peak=true:framelog=verbose", "-vn", "-f", "null", "-")
        summary = tool("ffmpeg", "-nostats", "-i", resumed, *meter).stderr
        loudness, peak = (float(re.findall(rf"{x}: +(\S+)", summary)[-1]) for x in ("I", "Peak"))
        print(f"{loudness} LUFS for a target of {TARGET}; {peak} dBTP for a ceiling of {CEILING}")

        checks = {
            "same audio": errors.max() <= 1e-3 and probes[0] == probes[1],
            "chapters": [chapter["tags"]["title"] for chapter in probes[1]] == titles,
            "loudness": abs(loudness - TARGET) <= 1 and peak <= CEILING,
            "no files left": not list(folder.glob(".*")) and not list(folder.glob("*-journal")),
        }
    print(", ".join(f"{name}: {'yes' if passed else 'NO'}" for name, passed in checks.items()))
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
