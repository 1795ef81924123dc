"""Audio files of every kind, made in memory."""

import io
import struct

import av
import numpy as np

KINDS = {
    "wav": ("wav", "pcm_s16le"),
    "mu-law": ("wav", "pcm_mulaw"),
    "a-law": ("wav", "pcm_alaw"),
    "adpcm": ("wav", "adpcm_ima_wav"),
    "mp3": ("mp3", "libmp3lame"),
    "m4a": ("ipod", "aac"),
    "alac": ("ipod", "alac"),
    "aac": ("adts", "aac"),
    "vorbis": ("ogg", "vorbis"),
    "opus": ("ogg", "libopus"),
    "flac": ("flac", "flac"),
    "webm": ("webm", "libopus"),
}


def tone(seconds=1.0, rate=16000, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def riff(body, rate=16000, bits=16, channels=1, tag=1, size=None):
    """A WAV file, with a header that may say anything."""
    block = channels * bits // 8
    size = len(body) if size is None else size
    form = struct.pack("<IHHIIHH", 16, tag, channels, rate, rate * block, block, bits)
    whole = struct.pack("<I", min(size + 36, 0xFFFFFFFF))
    return b"RIFF" + whole + b"WAVEfmt " + form + b"data" + struct.pack("<I", size) + body


def wav(samples, rate=16000, **header):
    return riff(np.round(samples * 32767).astype("<i2").tobytes(), rate, **header)


class Pipe(io.BytesIO):
    """A muxer cannot go back in this to fill in the length."""

    def seekable(self):
        return False


def encoded(kind, samples, rate=48000, layout="stereo", options=None, cover=False, file=None):
    container, codec = KINDS.get(kind, kind)
    file = io.BytesIO() if file is None else file
    with av.open(file, "w", container, options=options) as output:
        stream = output.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
        if cover:
            picture = output.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
            picture.disposition = av.stream.Disposition.attached_pic
            output.mux(picture.encode(av.VideoFrame(32, 32, "yuvj420p")) + picture.encode())
        interleaved = np.repeat(samples, av.AudioLayout(layout).nb_channels).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(interleaved[None], "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()
