"""Every format, whole and streamed, read back by a decoder that did not write it."""

import gc
import hashlib
import io
import struct
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from support import TESTS
from support.decoding import LEAD, RAW, by_ffmpeg, decode

from stretto.models.errors import InputError
from stretto.server.encoders import ENCODERS, Encoder, Ogg, Wav, resampler

KINDS = {**ENCODERS, "ogg": Ogg}
LEAST_SNR = {"pcm": 65, "wav": 65, "flac": 65, "mulaw": 33, "alaw": 33}  # dB; the lossy ones, 20
MOST_HELD = {  # ms, as docs/api.md gives them
    "mp3": 110, "opus": 28, "aac": 141, "flac": 24, "wav": 0, "pcm": 2, "mulaw": 5, "alaw": 5,
    "ogg": 600,
}  # fmt: skip
SPEECH = TESTS / "reference/gpt_sovits/recorded/reference.wav"
SOURCES = (22_050, 24_000, 32_000)
ASKED = [
    (name, rate)
    for name, kind in KINDS.items()
    for rate in (None, 8000, 11_025, 16_000, 44_100, 48_000, 95_999)
    if rate is None or rate in kind.rates
]


def voice(rate, samples, seconds):
    """A gliding vowel. It is a formula, so the truth at any rate needs no resampler."""
    t = np.arange(samples) / rate
    phase = 2 * np.pi * (140 * t + 3 * np.sin(9 * t))
    fade = np.sin(np.pi / 2 * np.clip(np.minimum(t, seconds - t) / 0.02, 0, 1)) ** 2
    return (0.25 * fade * sum(np.sin(k * phase) / k for k in range(1, 13))).astype(np.float32)


def ragged(audio, seed=0):
    cuts = np.random.default_rng(seed).integers(0, len(audio), 8)
    return np.split(audio, np.sort([0, 1, *cuts, *cuts[:2], *cuts[2:4] + 1, len(audio)]))


def write(encoder, chunks, *, whole):
    header = encoder.header()
    body = b"".join(map(encoder.encode, chunks)) + encoder.finish()
    assert len(encoder.header(final=True)) == len(header)
    return (encoder.header(final=True) if whole else header) + body


def snr(heard, truth):
    return 10 * np.log10(np.sum(truth**2) / np.sum((heard - truth) ** 2))


def ogg_pages(data):
    while data:
        magic, _, flags, granule, serial, number, _, count = struct.unpack_from("<4sBBqIIIB", data)
        assert magic == b"OggS"
        yield flags, granule, serial, number
        data = data[27 + count + sum(data[27 : 27 + count]) :]


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "streamed"])
@pytest.mark.parametrize(("name", "asked"), ASKED)
def test_a_decoder_hears_the_same_signal_at_the_right_length(name, asked, whole, capfd):
    for source in SOURCES:
        # FFmpeg mistakes the length of Vorbis that fits one page.
        count = (2 * source if name == "ogg" else source // 3) + 37
        audio = voice(source, count, count / source)
        encoder = KINDS[name](source, asked)
        data = write(encoder, [audio] if whole else ragged(audio, source), whole=whole)
        heard, rate = decode(name, data, encoder.rate, whole=whole)

        assert rate == encoder.rate == (asked or rate)
        length = round(count * rate / source)
        assert encoder.samples == length
        lead = 0 if name == "mp3" and whole else LEAD.get(name, 0)
        assert 0 <= len(heard) - lead - length < (1152 if lead else 1)
        truth = voice(rate, length, count / source)
        assert snr(heard[lead : lead + length], truth) > LEAST_SNR.get(name, 20)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["mp3", "opus", "flac", "wav"])
@pytest.mark.parametrize("count", [48, 480, 512, 804, 1152, 24_000, 50_001])
def test_whole_files_have_their_exact_length_in_both_decoders(name, count):
    data = write(KINDS[name](24_000), [voice(24_000, count, 9)], whole=True)
    assert soundfile.info(io.BytesIO(data)).frames == count
    assert len(soundfile.read(io.BytesIO(data))[0]) == count
    heard, rate = by_ffmpeg(data)
    assert len(heard) * 24_000 == count * rate


@pytest.mark.parametrize("name", ["mp3", "opus", "flac", "wav", "ogg"])
@pytest.mark.parametrize("count", [1, 15])
def test_files_shorter_than_a_frame(name, count):
    data = write(KINDS[name](22_050, 48_000), [np.zeros(count, np.float32)], whole=True)
    assert len(soundfile.read(io.BytesIO(data))[0]) == round(count * 48_000 / 22_050)


@pytest.mark.parametrize("name", ["pcm", "mulaw", "flac", "mp3", "aac"])
def test_chunk_sizes_do_not_change_the_bytes(name):
    audio = voice(32_000, 9000, 9)
    files = [
        write(KINDS[name](32_000, 24_000), chunks, whole=True)
        for chunks in ([audio], ragged(audio), np.split(audio, range(1, 300)))
    ]
    assert files[0] == files[1] == files[2]


@pytest.mark.parametrize("name", KINDS)
def test_no_audio_at_all(name):
    encoder = KINDS[name](22_050, 48_000)
    assert len(write(encoder, [], whole=True)) < 5000  # Vorbis has the longest header
    assert encoder.samples == 0


def test_default_rates():
    rates = {name: [kind(source).rate for source in SOURCES] for name, kind in KINDS.items()}
    assert rates.pop("pcm") == [24_000] * 3
    assert rates.pop("mulaw") == rates.pop("alaw") == [8000] * 3
    assert rates.pop("opus") == [24_000, 24_000, 48_000]
    assert all(found == list(SOURCES) for found in rates.values())
    assert KINDS["mp3"](96_000).rate == 48_000


@pytest.mark.parametrize(
    ("name", "rate", "valid"),
    [
        ("mp3", 96_000, "MP3 .* 8000, 11025, .* 48000"),
        ("opus", 22_050, "8000, 12000, 16000, 24000, 48000"),
        ("aac", 9000, "8000, 11025, .* 96000"),
        ("wav", 0, "8000 to 96000"),
        ("flac", 192_000, "8000 to 96000"),
    ],
)
def test_a_rate_that_the_format_lacks_is_refused(name, rate, valid):
    with pytest.raises(InputError, match=valid) as error:
        KINDS[name](24_000, rate)
    assert error.value.param == "sample_rate"


def test_wav_sizes():
    def sizes(header):
        return struct.unpack("<4xI32xI", header)

    encoder = Wav(24_000)
    assert sizes(encoder.header()) == (0xFFFFFFFF, 0xFFFFFFFF)
    encoder.encode(np.zeros(5, np.float32))
    assert sizes(encoder.header(final=True)) == (46, 10)


def test_flac_is_lossless_and_says_so():
    audio = voice(24_000, 5000, 9)
    pcm = write(Encoder(24_000), [audio], whole=True)
    data = write(KINDS["flac"](24_000), ragged(audio), whole=True)
    assert soundfile.read(io.BytesIO(data), dtype="int16")[0].tobytes() == pcm
    assert data[26:42] == hashlib.md5(pcm).digest()


def test_loud_samples_clip_and_the_input_is_left_alone():
    audio = np.array([2, 1, 0, -1, -2], np.float32)
    pcm = np.frombuffer(Encoder(24_000).encode(audio), "<i2")
    assert pcm.tolist() == [32767, 32767, 0, -32767, -32768]
    assert audio.tolist() == [2, 1, 0, -1, -2]


@pytest.mark.parametrize(("name", "silence"), [("mulaw", b"\xff"), ("alaw", b"\xd5")])
def test_g711_over_every_sample(name, silence):
    samples = np.arange(-32767, 32768)
    data = KINDS[name](8000).encode((samples / 32767).astype(np.float32))
    heard = decode(name, data, 8000)[0] * 32768
    assert len(set(data)) == 256 and data[32767:32768] == silence
    assert np.all(np.diff(heard) >= 0)
    assert np.all(np.abs(heard - samples) <= 9 + np.abs(samples) / 32)  # half a step


@pytest.mark.parametrize(("hertz", "least", "most"), [(3400, 0.99, 1.01), (4200, 0, 1e-4)])
def test_resampling_keeps_the_band_and_folds_nothing_into_it(hertz, least, most):
    tone = 0.9 * np.sin(2 * np.pi * hertz / 32_000 * np.arange(16_000), dtype=np.float64)
    data = write(Encoder(32_000, 8000), [tone.astype(np.float32)], whole=True)
    assert least <= decode("pcm", data, 8000)[0][500:-500].std() / tone.std() <= most


@pytest.mark.parametrize("count", [2, 70, 30_000])
@pytest.mark.parametrize(
    "rates", [(32_000, 24_000), (22_050, 24_000), (24_000, 48_000), (48_000, 8000)]
)
def test_simple_ratios_get_ffmpegs_filter_however_the_input_is_cut(rates, count, monkeypatch):
    def resampled(chunks):
        stream = resampler.Resampler(*rates)
        return np.concatenate([*map(stream.push, chunks), stream.finish()])

    noise = np.random.default_rng(0).uniform(-1, 1, count).astype(np.float32)
    assert resampler._filter_bank(*rates)
    whole = resampled([noise])
    assert np.array_equal(resampled(ragged(noise)), whole)
    assert np.array_equal(resampled(np.split(noise, range(97, count, 97))), whole)
    monkeypatch.setattr(resampler, "_filter_bank", lambda *_: None)
    np.testing.assert_allclose(whole, resampled([noise]), rtol=0, atol=2e-6)


@pytest.mark.parametrize("name", ["opus", "ogg"])
def test_ogg_is_one_stream_with_one_end(name):
    encoder = KINDS[name](24_000)
    data = write(encoder, ragged(voice(24_000, 60_000, 9)), whole=False)
    flags, granules, serials, numbers = zip(*ogg_pages(data), strict=True)
    assert [flag & 6 for flag in flags] == [2, *[0] * (len(flags) - 2), 4]
    assert len(set(serials)) == 1 and numbers == tuple(range(len(numbers)))
    assert granules[-1] == (312 + 120_000 if name == "opus" else 60_000)


def test_vorbis_takes_a_long_segment_at_once():
    data = write(Ogg(32_000), [np.zeros(2_200_000, np.float32)], whole=True)
    assert soundfile.info(io.BytesIO(data)).frames == 2_200_000


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", KINDS)
def test_little_is_held_back(name, source):
    encoder = KINDS[name](source)
    speech = soxr.resample(*soundfile.read(SPEECH, dtype="float32"), source)[: 3 * source // 2]
    data, sent, held = encoder.header(), 0, []
    for chunk in np.array_split(speech, 31):
        data += encoder.encode(chunk)
        sent += len(chunk)
        if sent > source // 2:  # enough for FFmpeg to recognise
            heard, rate = decode(name, data, encoder.rate) if name in RAW else by_ffmpeg(data)
            held.append(1000 * (sent / source - (len(heard) - LEAD.get(name, 0)) / rate))
    print(f"{name} from {source} Hz holds back {min(held):.1f} to {max(held):.1f} ms")
    assert 0 <= min(held) <= max(held) <= MOST_HELD[name]


@pytest.mark.parametrize("name", KINDS)
def test_a_dropped_encoder_is_freed_at_once_and_in_silence(name, capfd):
    encoder = KINDS[name](22_050, 48_000)
    encoder.encode(voice(22_050, 5000, 9))
    alive = weakref.ref(encoder)
    del encoder
    assert alive() is None
    gc.collect(0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_encoders_start_no_threads():
    before = set(Path("/proc/self/task").iterdir())
    encoders = [kind(22_050, 48_000) for kind in KINDS.values()]
    for encoder in encoders:
        encoder.encode(voice(22_050, 5000, 9))
    assert set(Path("/proc/self/task").iterdir()) <= before
