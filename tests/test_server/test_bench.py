"""`stretto bench`: its arithmetic on recorded arrival times, and its client against mocks."""

import asyncio
import io
import json
import socket
import statistics
import struct
import subprocess
import sys
import threading
import time
import wave
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from xml.etree import ElementTree

import pytest
import typer
from typer.testing import CliRunner

from stretto.models.errors import InputError
from stretto.server.bench import report, runs
from stretto.server.bench.audio import BadAudioError, WavMeter
from stretto.server.bench.command import bench
from stretto.server.bench.listener import Listener
from stretto.server.bench.load import Load
from stretto.server.bench.plot import BOTTOM, LEFT, RIGHT, TOP, plot
from stretto.server.bench.results import percentile, summarize
from stretto.server.bench.search import bounds, next_streams
from stretto.server.bench.target import Target

SVG = "{http://www.w3.org/2000/svg}"


def heard(*arrivals, buffer=0.0, outcome=None):
    listener = Listener(buffer)
    for at, seconds in arrivals:
        listener.hear(at, seconds)
    if outcome:
        listener.fail(outcome, outcome)
    return listener


def run_of(level, passes, lag=0.0, kind="streams"):
    return summarize(Load(**{kind: level}), [heard((0.1 if passes else 9, level))], 1, [lag], 0)


def wav(seconds, rate=32000):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(bytes(2 * round(seconds * rate)))
    return file.getvalue()


def whole(body, status=200, kind="audio/wav", header=""):
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n"
    return [f"{head}{header}Connection: close\r\n\r\n".encode() + body]


def chunked(*steps, end=b"0\r\n\r\n"):
    """A step is bytes to send or seconds to wait."""
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
    framed = (b"%x\r\n%b\r\n" % (len(s), s) if isinstance(s, bytes) else s for s in steps)
    return [head, *framed, end]


@pytest.fixture
def server():
    """Plays its `scripts` in turn, repeating the last, and records what it is asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.at = time.perf_counter()
            mock.asked.append(self)
            with suppress(ConnectionError):
                for step in mock.scripts[min(len(mock.asked), len(mock.scripts)) - 1]:
                    self.wfile.write(step) if isinstance(step, bytes) else time.sleep(step)

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as mock:
        mock.asked, mock.scripts = [], [whole(wav(0.05))]
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


def ask(server, script, **options):
    server.scripts = [script]
    return asyncio.run(runs.warm_up(Target(server.url, **options)))


def command(server, *arguments):
    app = typer.Typer()
    app.command()(bench)
    words = ["--url", server.url, "--ramp", 0, *arguments]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("arrivals", "buffer", "stalls", "stalled", "ends"),
    [
        ([(0.2, 1), (1.1, 1), (1.2, 1)], 0, 0, 0, 3.2),
        ([(n / 10, 0.1) for n in range(100)], 0, 0, 0, 10),  # each just in time
        ([(0.2, 1), (1.5, 1), (2.4, 1)], 0, 1, 0.3, 3.5),  # a stall delays what follows
        ([(0, 1), (2, 1), (3.5, 1)], 0, 2, 1.5, 4.5),
        ([(0.2, 1), (1.5, 1)], 0.5, 0, 0, 2.7),
        ([(0, 0), (5, 1), (9, 0)], 0, 0, 0, 6),  # headers and trailers are not audio
    ],
)
def test_stalls_are_what_a_player_would_have(arrivals, buffer, stalls, stalled, ends):
    listener = heard(*arrivals, buffer=buffer)
    assert listener.first == next(at for at, seconds in arrivals if seconds)
    assert listener.stalls == stalls
    assert (listener.stalled, listener.playback_ends) == pytest.approx((stalled, ends))


def test_failures_add_no_audio_and_count_against_the_server():
    answers = [heard((0.1, 4)), heard((2, 4)), heard((0.3, 1), (2, 1))]
    answers += [heard(outcome="refused"), heard((0.01, 50), outcome="error")]
    result = summarize(Load(5), answers, 5, [0.001], 0.1)
    assert (result.good, result.late, result.stalled, result.refused, result.errors) == (1,) * 5
    assert (result.first_audio_p50, result.first_audio_p99) == (0.3, 2)
    assert (result.audio_per_second, result.speed_p50) == (2, 2)
    assert not result.passed
    assert not result.client_saturated


@pytest.mark.parametrize(("good", "bad", "passed"), [(99, 1, True), (98, 1, False), (0, 0, False)])
def test_a_run_passes_at_99_percent(good, bad, passed):
    answers = [heard((0.1, 1))] * good + [heard(outcome="refused")] * bad
    assert summarize(Load(1), answers, 1, [], 0).passed is passed


def test_percentiles_are_by_nearest_rank():
    assert [percentile(range(1, 201), percent) for percent in (50, 99)] == [100, 198]
    assert (percentile([3, 1, 2], 99), percentile([], 50)) == (3, None)


@pytest.mark.parametrize("capacity", [0, 1, 2, 3, 19, 37, 500, 999, 5000])
def test_the_search_finds_the_capacity(capacity):
    results = []
    while streams := next_streams(results, 1000):
        results.append(run_of(streams, streams <= capacity))
    assert min(capacity, 1000) / 1.05 <= bounds(results)[0] <= min(capacity, 1000)
    assert len(results) <= 15
    assert report.headline(results).startswith("At least") == (capacity > 1000)


def test_the_headline_claims_only_what_was_shown():
    assert report.headline([run_of(1, True), run_of(2, False), run_of(4, True)]).startswith("1 s")
    assert "missed" in report.headline([run_of(8, False)])
    lagging = [run_of(8, True), run_of(16, False, lag=0.2)]
    assert report.headline(lagging).startswith("At least 8 streams")
    assert "At 16 the client fell behind" in report.notes(lagging)[0]


def test_poisson_arrivals_are_exponential_and_seeded():
    times = list(Load(rate=100, duration=100).arrivals())
    gaps = [after - before for before, after in pairwise(times)]
    assert (statistics.mean(gaps), statistics.stdev(gaps)) == pytest.approx((0.01, 0.01), rel=0.05)
    assert times[-1] < 100
    assert times[:7] == list(Load(rate=100, requests=7).arrivals())
    assert times[:7] != list(Load(rate=100, requests=7, seed=1).arrivals())
    assert list(Load(4, ramp=2).arrivals()) == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 1600])
@pytest.mark.parametrize("piece", [1, 7, 4096])
def test_a_wav_header_is_not_audio_however_it_is_cut(size, piece):
    header = wav(0, 8000)[:36] + b"LIST\3\0\0\0abc\0data" + struct.pack("<I", size)
    data, meter = header + bytes(1600), WavMeter(whole=True)
    seconds = [meter.seconds(data[at : at + piece]) for at in range(0, len(data), piece)]
    meter.finish()
    assert sum(seconds) == pytest.approx(0.1)
    assert not any(seconds[: len(header) // piece])


def test_tags_after_the_samples_are_not_audio_and_headers_have_a_limit():
    assert WavMeter(whole=True).seconds(wav(1) + b"LIST" + bytes(400)) == 1
    with pytest.raises(BadAudioError, match="bytes long"):
        WavMeter(whole=False).seconds(wav(0)[:36] + b"JUNK\0\0\0\x10")


@pytest.mark.parametrize("url", ["h:1", "http://h:1/", "http://h:1/v1/", "h:1/v1/audio/speech"])
def test_an_address_may_be_given_in_any_usual_form(url):
    assert Target(url).endpoint() == "http://h:1/v1/audio/speech"


@pytest.mark.parametrize("url", ["", "ftp://h", "http://h:x", "http://[", "http://me:secret@h"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(InputError):
        Target(url)


def test_first_audio_waits_for_samples_and_a_gap_is_a_stall(server):
    answer = ask(server, chunked(wav(0), 0.1, bytes(640), 0.5, bytes(640)))
    assert (answer.outcome, answer.stalls, answer.audio) == ("ok", 1, pytest.approx(0.02))
    assert answer.first >= 0.1


@pytest.mark.parametrize(
    ("script", "options", "outcome", "reason"),
    [
        (whole(b"busy", 429), {}, "refused", "HTTP 429 busy"),
        (whole(b"busy", 503), {}, "refused", "HTTP 503"),
        (whole(b"no\x1b[2J k3y", 401), {"key": "k3y"}, "error", "HTTP 401 no [2J <key>"),
        (whole(b"", 307, header="Location: /elsewhere\r\n"), {}, "error", "HTTP 307"),
        (chunked(wav(1), end=b""), {}, "error", "broken off"),
        ([whole(wav(1))[0][:-10]], {}, "error", "broken off"),
        (whole(wav(1)[:-10]), {}, "error", "shorter than its header"),
        (chunked(wav(0)), {}, "error", "no audio"),
        (chunked(wav(1), 1), {"timeout": 0.1}, "error", "not complete after 0.1 s"),
        (whole(b'{"error": "with a 200"}'), {}, "error", "not WAV"),
        (whole(b"data: {}", kind="text/event-stream"), {"format": "pcm"}, "error", "not bare PCM"),
        (whole(wav(1, 16000)), {"api": "api_v2", "voice": "a"}, "error", "answers a failure"),
        (whole(bytes(8), kind="audio/raw"), {"api": "api_v2", "voice": "a", "format": "pcm"},
         "error", "--sample-rate"),
        ([b"nonsense\r\n\r\n"], {}, "error", "not valid HTTP"),
        ([], {}, "error", "disconnected"),
    ],
)  # fmt: skip
def test_a_bad_answer_is_never_a_success(server, script, options, outcome, reason):
    answer = ask(server, script, **options)
    assert (answer.outcome, len(server.asked)) == (outcome, 1)
    assert reason in answer.reason


@pytest.mark.parametrize(
    ("kind", "header", "given", "seconds"),
    [
        ("audio/pcm", "", None, 1),
        ("audio/pcm", "", 12000, 2),
        ("audio/pcm;rate=8000", "", None, 3),
        ("audio/pcm", "X-Sample-Rate: 48000\r\n", 12000, 0.5),
    ],
)
def test_the_rate_of_bare_pcm(server, kind, header, given, seconds):
    answer = ask(server, whole(bytes(48000), 200, kind, header), format="pcm", sample_rate=given)
    assert answer.audio == pytest.approx(seconds)


def test_a_listener_asks_again_when_playback_ends_and_a_caller_at_once(server):
    server.scripts = [whole(wav(0.2))]
    result = asyncio.run(runs.measure(Target(server.url), Load(1, requests=3)))
    assert [b.at - a.at >= 0.2 for a, b in pairwise(server.asked)] == [True, True]
    assert result.audio_per_second <= 1
    server.scripts = [whole(wav(600, 100))]
    result = asyncio.run(runs.measure(Target(server.url, stream=False), Load(2, requests=5)))
    assert (result.requests, result.audio_seconds) == (5, pytest.approx(3000))
    assert result.seconds < 600


def test_a_refused_listener_does_not_hammer_the_server(server):
    server.scripts = [whole(b"", 429)]
    result = asyncio.run(runs.measure(Target(server.url), Load(3, duration=0.5)))
    assert (result.requests, result.refused, result.first_audio_p50) == (3, 3, None)
    assert "missed" in plot([result])


def test_a_blocked_client_says_so(server):
    load = Load(1, requests=2)
    result = asyncio.run(runs.measure(Target(server.url), load, lambda *_: time.sleep(0.1)))
    assert result.client_lag_max >= 0.09
    assert result.client_saturated


def test_the_command_searches_and_writes_its_reports(server, tmp_path):
    server.scripts = [whole(wav(60, 100))] * 4 + [whole(b"full", 429)]  # warm-up, 1 and 2 streams
    (tmp_path / "texts").write_text("你好。\r\n\r\n Two \r\n", "utf-16", newline="")
    done = command(
        server, "--duration", 0.5, "--limit", 30, "--texts", tmp_path / "texts", "--model", "m",
        "--api-key", "secret", "--field", "min_new_tokens=100", "--field", "language=en",
        "--field", "stream=null", "--json", tmp_path / "r.json", "--plot", tmp_path / "r.svg",
    )  # fmt: skip
    assert done.exit_code == 0
    assert "2 streams: 99% start within 30000 ms and never stall." in done.stdout
    assert "7 x HTTP 429 full" in done.stdout
    assert "4 streams: 0 of 4" in done.stderr
    first = server.asked[0]
    assert (first.path, first.headers["Authorization"]) == ("/v1/audio/speech", "Bearer secret")
    assert first.body == {
        "input": "你好。", "model": "m", "voice": "alloy", "response_format": "wav",
        "stream_format": "audio", "min_new_tokens": 100, "language": "en",
    }  # fmt: skip
    assert {request.body["input"] for request in server.asked} == {"你好。", "Two"}
    saved = (tmp_path / "r.json").read_text()
    assert "secret" not in saved
    assert json.loads(saved)["most_streams"] == 2
    assert [run["load"]["streams"] for run in json.loads(saved)["runs"]] == [1, 2, 4, 3]
    assert "2 streams" in ElementTree.parse(tmp_path / "r.svg").find(f"{SVG}title").text


@pytest.mark.parametrize(("flag", "mode"), [("--stream", 3), ("--no-stream", 0)])
def test_the_command_drives_api_v2_with_poisson_arrivals(server, flag, mode):
    done = command(
        server, "--api", "api_v2", "--voice", "a.wav", "--rate", 200, "--requests", 9, flag,
        "--limit", 30,
    )  # fmt: skip
    assert "At least 200 requests a second" in done.stdout
    assert [request.path for request in server.asked] == ["/tts"] * 10
    body = server.asked[-1].body
    assert (body["ref_audio_path"], body["streaming_mode"], body["text_lang"]) == (
        "a.wav",
        mode,
        "en",
    )


@pytest.mark.parametrize(
    ("arguments", "blamed"),
    [
        ("--streams 0", "streams"), ("--streams 1,x", "streams"), ("--rate nan", "rate"),
        ("--streams 1 --rate 1", "rate"), ("--duration -1", "duration"), ("--field x", "field"),
        ("--field response_format=mp3", "field"), ("--api api_v2", "voice"),
        ("--requests 5", "requests"), ("--streams 8 --requests 2", "requests"),
        ("--texts missing", "texts"), ("--texts empty", "texts"), ("--json missing/r", "json"),
        ("--plot .", "plot"), ("--json r --plot r", "plot"), ("--texts one --json one", "json"),
    ],
)  # fmt: skip
def test_bad_options_are_refused_before_any_request(
    server, tmp_path, monkeypatch, arguments, blamed
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "one").write_text("One.")
    done = command(server, *arguments.split())
    assert (done.exit_code, server.asked) == (1, [])
    assert done.stderr.startswith(f"Error: --{blamed}: ")


def test_the_command_stops_if_no_server_answers(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        done = command(server, "--url", f"127.0.0.1:{unused.getsockname()[1]}")
    assert done.exit_code == 1
    assert "The first request failed: Cannot connect" in done.stderr


@pytest.mark.parametrize(
    ("kind", "levels"), [("streams", [1]), ("streams", [1, 3, 1000]), ("rate", [0.1, 2.5])]
)
def test_every_point_of_the_plot_is_inside_its_panel(kind, levels):
    picture = ElementTree.fromstring(plot([run_of(n, n < 2, kind=kind) for n in levels]))
    lines = [line.get("points").split() for line in picture.iter(f"{SVG}polyline")]
    assert [len(line) for line in lines] == [len(levels)] * 4
    for x, y in (map(float, point.split(",")) for line in lines for point in line):
        assert LEFT <= x <= RIGHT
        assert TOP <= y <= BOTTOM


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on open files")
def test_the_command_imports_lightly_and_raises_the_open_file_limit(server):
    code = f"""
import asyncio, resource, sys
import stretto.server.bench.command
assert not {{"torch", "numpy", "aiohttp"}} & set(sys.modules)
from stretto.server.bench.runs import Load, Target, measure
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 256))
print(asyncio.run(measure(Target("{server.url}"), Load(64, requests=64))).errors)
asyncio.run(measure(Target("{server.url}"), Load(1000)))
"""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert done.stdout == "0\n", done.stderr
    assert "1000 streams need more than the 256 open files" in done.stderr
