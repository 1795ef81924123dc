"""Clips as people have them are decoded, and unusable ones are refused with their cause."""

import base64
import io
import socket
import struct
import subprocess
import sys
import wave
from urllib.parse import quote_from_bytes

import av
import numpy as np
import pytest
from support.clip_files import KINDS, Pipe, encoded, riff, tone, wav

from stretto.models.audio import clips
from stretto.models.audio.clips import MAX_BYTES, clip_from_data_uri, decode_clip
from stretto.models.errors import InputError


def assert_is_the_tone(clip, seconds, rate=48000):
    assert (clip.sample_rate, clip.samples.dtype, clip.samples.ndim) == (rate, np.float32, 1)
    assert clip.seconds == pytest.approx(seconds, abs=0.06)
    assert np.abs(np.fft.rfft(clip.samples)).argmax() / clip.seconds == pytest.approx(440, abs=2)
    assert clip.samples.std() == pytest.approx(0.5 / np.sqrt(2), rel=0.1)


def refusal(data):
    with pytest.raises(InputError) as caught:
        decode_clip(data, "audio_sample")
    assert caught.value.param == "audio_sample"
    return str(caught.value)


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_is_known_by_its_content(kind):
    assert_is_the_tone(decode_clip(encoded(kind, tone(1, 48000))), 1)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 96000])
def test_a_clip_keeps_its_rate(rate):
    assert_is_the_tone(decode_clip(wav(tone(1, rate), rate)), 1, rate)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_integers_are_scaled_by_a_power_of_two(width):
    full = 2 ** (8 * width - 1)
    values = np.r_[-full, full - 1, np.random.default_rng(0).integers(-full, full, 8001)]
    stored = (values + 128 * (width == 1)).astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width]
    file = io.BytesIO()
    with wave.open(file, "wb") as output:
        output.setparams((1, width, 8000, 0, "NONE", ""))
        output.writeframes(stored.tobytes())
    assert np.array_equal(decode_clip(file.getvalue()).samples, (values / full).astype(np.float32))


@pytest.mark.parametrize("bits", [32, 64])
def test_floats_are_kept_even_past_full_scale(bits):
    samples = (3 * tone()).astype(f"<f{bits // 8}")
    clip = decode_clip(riff(samples.tobytes(), bits=bits, tag=3))
    assert np.array_equal(clip.samples, samples.astype(np.float32))


def test_stereo_is_the_mean_of_the_channels():
    pairs = np.random.default_rng(0).integers(-32768, 32768, (16000, 2)).astype("<i2")
    clip = decode_clip(riff(pairs.tobytes(), channels=2))
    assert np.array_equal(clip.samples, pairs.mean(axis=1) / 32768)


@pytest.mark.parametrize("kind", ["wav", "flac", "m4a"])
def test_surround_sound(kind):
    clip = decode_clip(encoded(kind, tone(1, 16000, 100), 16000, "7.1"))
    assert clip.samples.std() == pytest.approx(0.35, rel=0.15)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_streamed_wav_is_read_to_its_end(size):
    assert decode_clip(wav(tone(), size=size)).digest == decode_clip(wav(tone())).digest


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("webm", {"live": "1"}),  # Chrome
        ("opus", None),  # Firefox
        (("mp4", "aac"), {"movflags": "frag_keyframe+empty_moov"}),  # Safari
        ("flac", None),
        ("mp3", None),
    ],
)
def test_a_recording_that_states_no_length(kind, options):
    data = encoded(kind, tone(2, 48000), options=options, file=Pipe())
    assert_is_the_tone(decode_clip(data), 2)


@pytest.mark.parametrize("kind", ["mp3", ("mp4", "aac"), "flac"])
def test_cover_art_is_skipped(kind):
    data = encoded(kind, tone(1, 48000), cover=True)
    with av.open(io.BytesIO(data)) as file:
        assert file.streams.video
    assert_is_the_tone(decode_clip(data), 1)


@pytest.mark.parametrize("kind", ["mp3", "flac", "wav"])
def test_a_trailing_tag_in_a_legacy_encoding(kind):
    tag = b"TAG" + "参考音频".encode("gbk").ljust(125, b"\0")
    assert_is_the_tone(decode_clip(encoded(kind, tone(1, 48000)) + tag), 1)


@pytest.mark.parametrize("seconds", [0.5, 60])
def test_the_limits_themselves_are_allowed(seconds):
    assert decode_clip(wav(tone(seconds, 8000), 8000)).seconds == seconds


UNUSABLE = {
    "empty file": lambda: b"",
    "no audio": lambda: riff(b""),
    "not audio": lambda: b"<html>Not found</html>" * 50,
    "header cannot be read": lambda: b"RIFF\x10\0\0\0WAVEjunk",
    "ends before its audio": lambda: b"RIFF\0\0\0\0WAVE" + bytes(10**7),
    "silent": lambda: wav(0.25 + tone() / 2000),
    "too short: 499 ms": lambda: wav(tone(0.4999)),
    "too long": lambda: wav(tone(60.01, 8000), 8000),
    "too large": lambda: riff(bytes(MAX_BYTES)),
    "not finite": lambda: riff(np.r_[tone(), np.nan].astype("<f4").tobytes(), bits=32, tag=3),
    "infinity": lambda: riff(np.r_[tone(), 1e300].tobytes(), bits=64, tag=3),
    "out of range": lambda: riff((tone() * 32767).astype("<f4").tobytes(), bits=32, tag=3),
    "4000 Hz": lambda: wav(tone(), 4000),
    "192000 Hz": lambda: wav(tone(1, 192000), 192000),
    "16 channels": lambda: wav(tone(16), channels=16),
    "codec": lambda: encoded(("matroska", "ac3"), tone(1, 48000)),
    "rate changes": lambda: encoded("aac", tone(), 16000) + encoded("aac", tone(), 24000),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_refusal_says_why(cause):
    assert cause in refusal(UNUSABLE[cause]())


def test_a_small_file_of_long_audio_is_refused_at_the_limit(monkeypatch):
    ten_seconds = encoded("aac", np.zeros(80000), 8000, "mono")
    decoded, mono = [], clips._mono
    monkeypatch.setattr(clips, "_mono", lambda frame: decoded.append(frame.samples) or mono(frame))
    assert "too long" in refusal(ten_seconds * 720)
    assert 59 * 8000 < sum(decoded) <= 60 * 8000


# In a process of its own, with 128 MiB to spare. Processor time does not depend on the load.
MEASURED = """
import av, resource, sys, time
from stretto.models.audio.clips import InputError, decode_clip
data, started = sys.stdin.buffer.read(), time.process_time()
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 128 * 2**20,) * 2)
try:
    decode_clip(data)
except InputError as error:
    print(time.process_time() - started, error)
"""


def listing_millions_of_packets():
    data = bytearray(encoded("m4a", tone(1, 48000)))
    for box, offset, value in [(b"stsz", 8, 6), (b"stsz", 12, 3 * 10**7), (b"stsc", 16, 3 * 10**7)]:
        struct.pack_into(">I", data, data.index(box) + offset, value)
    return bytes(data)


HOURS = {
    "aac": lambda: encoded("aac", np.zeros(80000), 8000, "mono") * 1080,
    "m4a": listing_millions_of_packets,
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize("kind", HOURS)
def test_hours_of_audio_are_refused_within_a_second_under_a_memory_cap(kind):
    data = HOURS[kind]()
    assert len(data) < 2**21
    run = subprocess.run([sys.executable, "-P", "-c", MEASURED], input=data, capture_output=True)
    seconds, message = run.stdout.decode().split(maxsplit=1)
    assert "too long" in message
    assert float(seconds) < 1


def test_audio_that_spells_the_name_of_a_table_is_only_audio():
    samples = tone(1, 48000)
    samples[100:106] = np.frombuffer(b"moovtruncmov", "<i2") / 32768
    data = encoded(("mov", "pcm_s16le"), samples, layout="mono")
    assert b"truncmov" in data
    assert_is_the_tone(decode_clip(data), 1)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "aac"])
def test_a_file_cut_short_is_refused(kind):
    data = encoded(kind, tone(2, 48000))
    assert "truncated" in refusal(data[: len(data) * 7 // 10])


@pytest.mark.parametrize("kind", ["mp3", "m4a", "aac", "opus", "flac"])
def test_a_file_damaged_in_the_middle_is_refused(kind):
    data = bytearray(encoded(kind, tone(3, 48000)))
    start, size = len(data) * 4 // 10, len(data) // 10
    data[start : start + size] = np.random.default_rng(0).bytes(size)
    assert "damaged" in refusal(bytes(data))


@pytest.mark.parametrize("kind", KINDS)
def test_no_damage_raises_anything_but_a_refusal(kind):
    random = np.random.default_rng(0)
    whole = np.frombuffer(encoded(kind, tone(0.6, 16000), 16000), np.uint8)
    refused = 0
    for attempt in range(30):
        data = whole.copy()
        data[random.integers(0, 100 if attempt % 2 else len(data), 4)] = random.integers(0, 256, 4)
        try:
            assert np.isfinite(decode_clip(data.tobytes()).samples).all()
        except InputError:
            refused += 1
    assert refused or kind == "aac"


PLAYLISTS = [
    "ffconcat version 1.0\nfile private.mp3\n",
    "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nprivate.mp3\n#EXT-X-ENDLIST\n",
    "[playlist]\nFile1=private.mp3\nNumberOfEntries=1\n",
]


@pytest.mark.parametrize("playlist", PLAYLISTS)
def test_a_playlist_cannot_name_another_file(playlist, tmp_path, monkeypatch):
    (tmp_path / "private.mp3").write_bytes(encoded("mp3", tone(1, 48000)))
    monkeypatch.chdir(tmp_path)
    assert "not audio in a supported format" in refusal(playlist.encode())


def test_a_playlist_cannot_name_a_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/clip.mp3"
        for playlist in PLAYLISTS:
            assert "not audio" in refusal(playlist.replace("private.mp3", url).encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_only_the_listed_containers_are_opened():
    assert "not audio in a supported format" in refusal(encoded(("au", "pcm_s16be"), tone(3)))


def test_data_uris_as_encoders_write_them():
    data = wav(tone())
    for uri in (
        "data:audio/wav;base64," + base64.b64encode(data).decode(),
        "data:audio/webm;codecs=opus;base64," + base64.encodebytes(data).decode(),
        " DATA:;BASE64," + base64.urlsafe_b64encode(data).decode().rstrip("="),
        "data:audio/wav," + quote_from_bytes(data),
    ):
        assert clip_from_data_uri(uri).digest == decode_clip(data).digest


def test_a_url_or_a_path_is_not_a_data_uri(tmp_path):
    path = tmp_path / "clip.wav"
    path.write_bytes(wav(tone()))
    for uri in (str(path), path.as_uri(), "", "data:audio/wav;base64"):
        with pytest.raises(InputError, match="never a URL or a path") as caught:
            clip_from_data_uri(uri)
        assert caught.value.param == "ref_audio"


@pytest.mark.parametrize("payload", ["*!*!", "A", "声音", "\ud800"])
def test_bad_base64(payload):
    with pytest.raises(InputError, match="not valid base64"):
        clip_from_data_uri("data:audio/wav;base64," + payload)


def test_importing_does_not_load_the_decoder():
    script = "import sys, stretto.models.audio.clips; assert not {'av', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
