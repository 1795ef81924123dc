"""Reads each audio format back with a decoder that did not write it."""

import io

import av
import numpy as np
import soundfile

RAW = {"pcm": "PCM_16", "mulaw": "ULAW", "alaw": "ALAW"}
LEAD = {"aac": 1024, "mp3": 1105}  # samples of padding that a stream cannot tell a decoder to drop


def by_ffmpeg(data):
    with av.open(io.BytesIO(data)) as file:
        frames = list(file.decode(audio=0))
    audio = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return audio / (32768 if audio.dtype == np.int16 else 1), frames[0].sample_rate


def decode(name, data, rate, *, whole=True):
    """libsndfile reads what it did not write, except for AAC and FLAC of unknown length."""
    if name in RAW:
        layout = {"format": "RAW", "subtype": RAW[name], "endian": "LITTLE", "channels": 1}
        return soundfile.read(io.BytesIO(data), samplerate=rate, **layout)
    if name in ("aac", "ogg") or (name == "flac" and not whole):
        return by_ffmpeg(data)
    return soundfile.read(io.BytesIO(data))
