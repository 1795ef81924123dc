"""What an audio file says of itself, where FFmpeg either ignores it or trusts it too far.

FFmpeg decodes what there is of a file that was cut short, and reports nothing. A clip that has
lost its end no longer matches its transcript, so each format is held to its stated length.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av import AudioStream
    from av.container import InputContainer

UNKNOWN_WAV_SIZE = 0x7FF00000  # programs that write to a pipe state about 2 or 4 GiB
MAX_PARTS = 1000  # chunks or boxes walked, as megabytes of empty ones would take seconds
# The counts in MP4's sample tables. A compressed table (cmov) hides its count.
MP4_COUNT = re.compile(rb"(?:stsz|stz2).{8}(.{4})|trun.{4}(.{4})|cmov", re.DOTALL)


def wav_is_cut(data: bytes) -> bool:
    if not data.startswith(b"RIFF"):
        return False
    position = 12
    for _ in range(MAX_PARTS):
        if position + 8 > len(data):
            return False
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        if data.startswith(b"data", position):
            # Some writers count the header in this size, so that much may be missing.
            return len(data) < size < UNKNOWN_WAV_SIZE
        position += 8 + size + size % 2
    return True  # a download that reserved its space and never filled it


def ogg_is_cut(data: bytes) -> bool:
    """Whether the last page is incomplete. Recorders may omit the end-of-stream flag."""
    position = 0
    while data.startswith(b"OggS", position):
        table = position + 27
        if table > len(data):
            return True
        segments = data[table - 1]
        position = table + segments + sum(data[table : table + segments])
    return position > len(data)


def mp4_lists_more_than(packets: int, data: bytes) -> bool:
    """Opening an MP4 builds an index of its packets, and a few bytes can ask for gigabytes."""
    if b"moov" not in data:
        return False
    for table in MP4_COUNT.finditer(_without_mp4_audio(data)):
        count = table[1] or table[2]
        if count is None or (packets := packets - int.from_bytes(count)) < 0:
            return True
    return False


def _without_mp4_audio(data: bytes) -> bytes:
    """Compressed audio may by chance spell a table's name."""
    kept, position = [], 0
    for _ in range(MAX_PARTS):
        size = int.from_bytes(data[position : position + 4])
        if size == 1:  # The size follows the name, in 64 bits.
            size = int.from_bytes(data[position + 8 : position + 16])
        if not 8 <= size <= len(data) - position:
            break
        if not data.startswith(b"mdat", position + 4):
            kept.append(data[position : position + size])
        position += size
    return b"".join([*kept, data[position:]])


def stated_seconds(file: InputContainer, stream: AudioStream, data: bytes) -> float:
    """The length in the file's header, or 0 where there is none or FFmpeg only estimates it."""
    kind = file.format.name
    if kind in ("wav", "aac") or (kind == "mp3" and not _mp3_states_length(data)):
        return 0
    if kind.startswith("matroska"):  # The length is that of the longest track.
        return (file.duration or 0) / 1e6 if len(file.streams) == 1 else 0
    return float((stream.duration or 0) * (stream.time_base or 0))


def _mp3_states_length(data: bytes) -> bool:
    """Whether the first frame, which follows any ID3 tag, is a header that counts the others."""
    start = 0
    if data.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10])))
    return re.search(b"Xing|Info|VBRI", data[start : start + 40]) is not None
