"""As much of PyAudio as Pipecat uses, with no sound card. Both directions run in real time.

The microphone hears the 16 kHz PCM files in $MICROPHONE, each once the speaker has played as many
seconds as its name says, and otherwise silence.
"""

import os
import threading
import time
from pathlib import Path

paContinue = 0
BYTES_A_SECOND = 48_000  # of the speaker
played = bytearray()


class PyAudio:
    def get_format_from_width(self, width):
        return width

    def open(self, *, rate, frames_per_buffer=0, stream_callback=None, **_):
        assert rate == (16_000 if stream_callback else 24_000)
        return Stream(stream_callback, frames_per_buffer)


class Stream:
    def __init__(self, callback, frames):
        self._callback, self._frames = callback, frames
        self._busy_until, self._stopped = 0, False

    def start_stream(self):
        if self._callback:
            threading.Thread(target=self._record, daemon=True).start()

    def stop_stream(self):
        self._stopped = True

    close = stop_stream

    def write(self, audio):
        played.extend(audio)
        self._take(len(audio) / BYTES_A_SECOND)

    def _take(self, seconds):
        """Returns a little early, as a device with a buffer does."""
        self._busy_until = max(self._busy_until, time.monotonic()) + seconds
        time.sleep(max(self._busy_until - time.monotonic() - 0.03, 0))

    def _record(self):
        files = sorted(Path(os.environ["MICROPHONE"]).iterdir(), key=lambda file: float(file.name))
        sound, size = b"", 2 * self._frames
        while not self._stopped:
            if files and len(played) >= float(files[0].name) * BYTES_A_SECOND:
                sound += files.pop(0).read_bytes()
            self._callback(sound[:size].ljust(size, b"\0"), self._frames, None, 0)
            sound = sound[size:]
            self._take(self._frames / 16_000)
