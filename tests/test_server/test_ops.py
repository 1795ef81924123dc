"""Request ids, the log line, metrics, and the limits on bodies and sockets."""

import json
import logging
import socket
from contextlib import ExitStack
from http.client import HTTPResponse

import pytest
from support.serving import ROUTE, creation, raw_post, serving, wait_until
from support.sleeper import SEGMENT_BYTES, Sleeper
from websockets.exceptions import ConnectionClosedError

from stretto.engine import Engine
from stretto.server.transport import bodies, connections
from stretto.server.transport.server import MAX_MESSAGE_BYTES

JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def server():
    with serving(Engine(Sleeper())) as running:
        yield running


@pytest.fixture
def lines(caplog):
    """Waits for a number of request lines, and returns them."""
    caplog.set_level(logging.INFO)

    def logged():
        return [json.loads(r.message) for r in caplog.records if r.name == "stretto.requests"]

    return lambda count: wait_until(lambda: len(logged()) >= count, 10) or logged()


def answer(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    assert reply.headers["x-request-id"]
    return reply.status, reply.headers["retry-after"], reply.read()


def test_a_request_has_one_line_with_no_text_and_a_probe_has_none(server, lines, caplog):
    server.client.get("/health")
    server.client.get("/metrics")
    reply = server.speak("secret|secret", response_format="pcm")
    server.client.get("/tts", params={"text": "secret"})
    server.client.get("/%0AERROR%1B[2J%E2%80%AE" + "x" * 999)
    odd, query, spoken = sorted(lines(3), key=lambda line: line["path"])
    assert spoken["id"] == reply.headers["x-request-id"] != query["id"]
    expected = {"path": ROUTE, "status": 200, "outcome": "complete", "bytes": 2 * SEGMENT_BYTES}
    assert expected.items() <= spoken.items() and spoken["audio_seconds"] == 2
    assert 0 <= spoken["queue_seconds"] <= spoken["first_audio_seconds"] <= spoken["seconds"]
    assert (query["path"], query["status"], len(odd["path"])) == ("/tts", 400, 200)
    ours = "".join(record.message for record in caplog.records if record.name != "httpx")
    assert "secret" not in ours and ours.isascii() and ours.isprintable()


def test_a_refusals_line_has_its_cause_and_not_its_message(server, lines):
    server.speak(voice="secret")
    [line] = lines(1)
    assert (line["status"], line["code"], line["param"]) == (404, "voice_not_found", "voice")
    assert "secret" not in str(line)


def test_a_websocket_has_one_line_for_all_its_responses(server, lines):
    with server.realtime() as session:
        for _ in range(2):
            session.send(creation("text"))
            next(event for event in session if json.loads(event)["type"] == "response.done")
    [line] = lines(1)
    assert (line["status"], line["streams"], line["audio_seconds"]) == (101, 2, 2)


def test_the_line_says_who_ended_a_stream(server, lines):
    for count, (text, outcome) in enumerate([("slow|" * 99, "disconnected"), ("a|nan", "broken")]):
        with server.connect() as connection:
            connection.sendall(raw_post(json.dumps({"input": text}).encode()))
            while connection.recv(2**16) and outcome == "broken":
                pass
        assert lines(count + 1)[count]["outcome"] == outcome


def test_every_answer_has_an_id_and_a_proxys_is_kept(server, monkeypatch):
    def id_for(sent):
        return server.client.get("/x", headers={"x-request-id": sent}).headers["x-request-id"]

    assert id_for("trace-1") == "trace-1"
    assert id_for("<b>").startswith("req_") and id_for("x" * 65).startswith("req_")
    monkeypatch.setattr(server.engine, "models", None)
    reply = server.client.get("/v1/models")
    assert reply.status_code == 500 and reply.headers["x-request-id"] and reply.json()["error"]
    with server.connect() as connection:
        connection.sendall(b"nonsense\r\n\r\n")
        assert answer(connection)[0] == 400


def test_metrics_count_what_was_done_under_few_labels():
    with serving(Engine({"sleeper": Sleeper()}, max_batch=4)) as server:
        for index in range(3):
            server.speak("a|b", response_format="pcm")
            server.speak(model=f"odd{index}")
            server.client.request("PATCH", f"/odd{index}")
            server.client.delete(f"/v1/audio/voices/odd{index}")
        assert "odd" not in server.client.get("/metrics").text
        assert server.metric("stretto_requests_total", route=ROUTE, status="200") == 3
        assert server.metric("stretto_requests_total", status="404") == 9
        for name in ("first_audio_seconds", "queue_seconds"):
            assert server.metric(f"stretto_{name}_count", model="sleeper") == 3
        assert server.metric("stretto_audio_seconds_total") == 6
        sizes = server.engine.batch_sizes
        assert server.metric("stretto_batch_size_count") == sum(sizes.values())
        assert server.metric("stretto_batch_size_bucket", le="1.0") == sizes[1]
        assert server.metric("stretto_cache_rows") == 4
        assert (
            server.metric("stretto_cache_rows_used") == server.metric("stretto_stalls_total") == 0
        )

        server.engine._models.loaded[0].model.cost = 1.2  # slower than it is heard
        with server.client.stream(
            "POST", ROUTE, json={"input": "a", "response_format": "pcm"}
        ) as r:
            assert server.metric("stretto_running") == 1
            r.read()
        assert server.metric("stretto_stalls_total") == 1


def test_large_bodies_share_a_budget_that_small_ones_are_outside(server, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 2**20)
    large = {"padding": "x" * 2**19, "response_format": "pcm"}
    with server.connect() as holder:
        holder.sendall(raw_post(b" " * (2**20 - 1), length=2**20))
        wait_until(lambda: server.speak(**large).status_code == 503, 10)
        undeclared = iter([json.dumps(large).encode()])
        reply = server.client.post(ROUTE, content=undeclared, headers=JSON)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert server.speak().status_code == 200
    wait_until(lambda: server.speak(**large).status_code == 200, 10)


def test_the_longest_text_may_be_all_commas(server):
    assert server.speak("a" + "," * 99_999).status_code == 200


def test_headers_have_a_limit_that_a_body_does_not_count_towards(server):
    def head(size):
        start, end = b"GET /health?", b" HTTP/1.1\r\nHost: test\r\n\r\n"
        return start + b"x" * (size - len(start + end)) + end

    with server.connect() as connection:
        for request in [head(2**16 - 1), raw_post(b'{"input": "a"}'.ljust(2**18))] * 2:
            connection.sendall(request)
            assert answer(connection)[0] == 200
        connection.sendall(head(2**16))
        assert answer(connection)[0] == 431


def test_clients_that_never_finish_sending_or_stop_reading_are_dropped(monkeypatch):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.3)
    monkeypatch.setattr(connections, "READER_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.3)
    endless = json.dumps({"input": "a|" * 9999, "response_format": "pcm"}).encode()
    with serving(Engine(Sleeper())) as server, ExitStack() as stack:
        silent, head, second, body, deaf = (stack.enter_context(server.connect(1)) for _ in "12345")
        second.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert answer(second)[0] == 200
        for connection in (head, second):
            connection.sendall(b"GET /health HTTP/1.1\r\nHo")
        body.sendall(raw_post(b"{", length=99))
        deaf.sendall(raw_post(endless))
        assert answer(body)[0] == 408
        assert [connection.recv(1) for connection in (silent, head, second, body)] == [b""] * 4
        wait_until(lambda: not server.uvicorn.server_state.connections, 30)
        wait_until(server.is_idle, 10)
        assert server.metric("stretto_audio_seconds_total") < 300  # of 9,999


def test_sockets_past_the_limit_get_a_503_and_probes_still_get_through(monkeypatch):
    monkeypatch.setattr(connections, "SPARE_SOCKETS", 2)
    with serving(Engine(Sleeper()), max_connections=2) as server:
        with ExitStack() as stack:
            inside, _, crowded, probe, last = (
                stack.enter_context(server.connect()) for _ in "12345"
            )
            assert answer(last)[:2] == (503, "1")
            probe.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            for connection in (inside, crowded):
                connection.sendall(raw_post(b'{"input": "a"}'))
            assert [answer(each)[:2] for each in (inside, crowded, probe)] == [
                (200, None),
                (503, "1"),
                (200, None),
            ]
        wait_until(lambda: server.speak().status_code == 200, 10)


@pytest.mark.parametrize(("hard", "soft", "fit"), [(10**6, 8704, 4096), (2048, 2048, 768)])
def test_the_open_file_limit_is_raised_as_far_as_it_goes(monkeypatch, hard, soft, fit):
    limits = [1024, hard]
    monkeypatch.setattr(connections.resource, "getrlimit", lambda _: limits)
    monkeypatch.setattr(connections.resource, "setrlimit", lambda _, new: limits.__init__(new))
    assert (connections.room_for(4096), limits) == (fit, [soft, hard])


def test_a_huge_websocket_message_closes_its_socket(server):
    with server.realtime() as session, pytest.raises(ConnectionClosedError) as closed:
        session.recv()
        session.socket.sendall(b"\x81\xff" + (MAX_MESSAGE_BYTES + 1).to_bytes(8) + bytes(4))
        session.recv()
    assert closed.value.rcvd.code == 1009


def test_chunks_are_not_delayed(server):
    with server.connect():
        wait_until(lambda: server.uvicorn.server_state.connections)
        for connection in list(server.uvicorn.server_state.connections):
            sending = connection.transport.get_extra_info("socket")
            assert sending.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
