"""Audio formats. One encoder lasts a whole response, so its pieces join into one valid file."""

from stretto.server.encoders.codecs import Aac, Flac
from stretto.server.encoders.mp3 import Mp3
from stretto.server.encoders.ogg import Ogg, Opus
from stretto.server.encoders.pcm import Alaw, Encoder, Float, Mulaw, Wav

__all__ = ["ENCODERS", "Aac", "Alaw", "Encoder", "Float", "Mp3", "Mulaw", "Ogg", "Wav"]

ENCODERS: dict[str, type[Encoder]] = {
    "mp3": Mp3,
    "opus": Opus,
    "aac": Aac,
    "flac": Flac,
    "wav": Wav,
    "pcm": Encoder,
    "mulaw": Mulaw,
    "alaw": Alaw,
}
