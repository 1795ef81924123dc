"""Runs an encoder over a stream's audio, without holding up the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar

from stretto.models.contract import Audio
from stretto.server.encoders import Encoder

T = TypeVar("T")

CHEAP_SAMPLES = 2**17  # four seconds at 32 kHz
SPOOL_BYTES = 4 * 2**20  # a whole body larger than this waits on disk
BLOCK_BYTES = 2**18
THREADS = 4

# A listener who has heard nothing yet has no slack, so those chunks wait behind no others.
_FIRST = ThreadPoolExecutor(THREADS, "first-audio")
_LATER = ThreadPoolExecutor(THREADS, "later-audio")


async def encoded(
    chunks: AsyncIterable[Audio], encoder: Encoder, *, live: bool = True
) -> AsyncGenerator[bytes, None]:
    """The file's bytes as they are made. The header waits for audio, and comes with it.

    From then on every chunk yields, if only b"", so that its timestamps are not held back.
    """
    header, threads, begun = encoder.header(), _FIRST if live else _LATER, False
    async for audio in chunks:
        quick = encoder.cheap and len(audio) <= CHEAP_SAMPLES
        if (data := await _run(None if quick else threads, encoder.encode, audio)) or begun:
            yield header + data
            header, threads, begun = b"", _LATER, True
    yield header + await _run(None if encoder.cheap else threads, encoder.finish)


async def write_whole(chunks: AsyncIterable[Audio], encoder: Encoder, file: IO[bytes]) -> int:
    """Write the file with its true sizes, rewind it, and return its length."""
    size = 0
    async for data in encoded(chunks, encoder, live=False):
        size += len(data)
        await _run(_threads_for(size), file.write, data)
    file.seek(0)
    file.write(encoder.header(final=True))
    file.seek(0)
    return size


async def whole(
    chunks: AsyncIterable[Audio], encoder: Encoder, measured: Callable[[int], None]
) -> AsyncGenerator[bytes, None]:
    """The finished file's bytes. `measured` is given their number before the first."""
    with SpooledTemporaryFile(SPOOL_BYTES) as file:
        size = await write_whole(chunks, encoder, file)
        measured(size)
        yield await _run(_threads_for(size), file.read, BLOCK_BYTES)  # even if it is empty
        while block := await _run(_threads_for(size), file.read, BLOCK_BYTES):
            yield block


def _threads_for(file_bytes: int) -> ThreadPoolExecutor | None:
    return _LATER if file_bytes > SPOOL_BYTES else None


async def _run(threads: ThreadPoolExecutor | None, function: Callable[..., T], *args: object) -> T:
    if threads is None:
        return function(*args)
    return await asyncio.get_running_loop().run_in_executor(threads, function, *args)
