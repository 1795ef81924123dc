"""The key, and what other sites' pages may do."""

import json

import pytest
from support.clip_files import tone, wav
from support.serving import ROUTE, serving
from support.sleeper import Sleeper
from websockets.exceptions import InvalidStatus

from stretto.engine import Engine
from stretto.server.transport.access import LISTINGS, OPEN_PATHS

FRIEND, STRANGER = "http://friend.example:3000", "https://stranger.example"
BROWSER = {"user-agent": "Mozilla/5.0 (X11) Firefox/140.0", "accept-language": "en"}
VOICES, WEIGHTS = "/v1/audio/voices", "/set_gpt_weights"


@pytest.fixture(scope="module")
def keyed():
    with serving(Engine(Sleeper()), api_key="secret\n", cors_origin=[FRIEND]) as server:
        yield server


@pytest.fixture(scope="module")
def keyless():
    with serving(Engine(Sleeper()), cors_origin=["HTTP://Friend.example:3000/"]) as server:
        yield server


def opening(server, **options):
    """The status that a WebSocket's handshake gets."""
    try:
        with server.realtime(**options) as socket:
            assert json.loads(socket.recv())["type"] == "session.created"
            answer = socket.response
    except InvalidStatus as refusal:
        answer = refusal.response
    assert answer.headers["x-request-id"]
    return answer.status_code


def test_every_route_needs_the_key_unless_it_only_shows_something(keyed):
    paths = keyed.client.get("/openapi.json").json()["paths"]
    routes = {(method, path) for path, methods in paths.items() for method in methods}
    routes |= {("post", "/"), ("get", "/control"), ("post", "/health"), ("get", "/playground/x")}
    opened = {route for route in routes if keyed.client.request(*route).status_code != 401}
    shown = ["/health", "/metrics", "/speakers", "/v1/models", "/v1/audio/models", VOICES]
    assert opened == {("get", path) for path in shown}
    assert {keyed.client.get(path).status_code for path in OPEN_PATHS} == {200}


def test_a_wrong_key_is_told_from_a_missing_one(keyed):
    assert "Send this server's key" in keyed.speak().text
    assert "not the one" in keyed.client.get("/tts", headers={"authorization": "Bearer x"}).text


def test_a_websocket_takes_the_key_as_a_header_or_as_a_subprotocol(keyed):
    assert opening(keyed) == 401
    for key, status in [("secret", 101), ("other", 401)]:
        assert opening(keyed, additional_headers={"authorization": f"Bearer {key}"}) == status
        assert opening(keyed, subprotocols=["realtime", f"openai-insecure-api-key.{key}"]) == status


def test_a_preflight_needs_no_key_and_an_allowed_page_can_read_a_refusal(keyed):
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization, x-stainless-os",
    }
    allowed = keyed.client.options(ROUTE, headers=asking | {"origin": FRIEND})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, FRIEND)
    refused = keyed.client.options(ROUTE, headers=asking | {"origin": STRANGER})
    assert "access-control-allow-origin" not in refused.headers
    reply = keyed.client.post(ROUTE, headers={"origin": FRIEND})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (401, FRIEND)
    assert "x-request-id" in reply.headers["access-control-expose-headers"]


REBOUND = {"host": "rebound.example:PORT"}
PROXIED = {"host": "tts.example", "x-forwarded-for": "192.0.2.1"}
REFUSED = {
    "a form": BROWSER | {"origin": STRANGER},
    "a sandboxed frame": BROWSER | {"origin": "null"},
    "another port": BROWSER | {"origin": "http://127.0.0.1:1"},
    "a sibling site": BROWSER | {"sec-fetch-site": "same-site"},
    "an image": BROWSER | {"sec-fetch-site": "cross-site"},
    "an image over plain http": BROWSER | {"referer": f"{STRANGER}/page"},
    "a lookalike": BROWSER | {"origin": f"{FRIEND}0"},
    "rebinding": BROWSER | REBOUND | {"origin": "http://rebound.example:PORT"},
    "rebinding as a proxy": BROWSER | PROXIED | REBOUND | {"x-forwarded-host": "localhost"},
}
ALLOWED = {
    "a program": {},
    "a program in a container": {"host": "host.docker.internal:PORT"},
    "node": {"sec-fetch-mode": "cors", "accept-language": "*", "user-agent": "node"},
    "powershell": {"user-agent": "Mozilla/5.0 (Windows NT) PowerShell/7.5"},
    "the playground": BROWSER | {"origin": "http://127.0.0.1:PORT"},
    "the address bar": BROWSER | {"sec-fetch-site": "none"},
    "a friend": BROWSER | {"origin": FRIEND, "sec-fetch-site": "cross-site"},
    "a friend's audio element": BROWSER | {"referer": f"{FRIEND}/", "sec-fetch-site": "cross-site"},
    "a proxy that keeps the host": BROWSER | PROXIED | {"origin": "https://tts.example"},
    "a proxy that forwards it": {"origin": "http://tts.example", "x-forwarded-host": "tts.example"},
    "a proxy that drops it": {"origin": "https://tts.example", "sec-fetch-site": "same-origin"},
}


@pytest.mark.parametrize("case", REFUSED | ALLOWED)
def test_only_programs_and_allowed_pages_change_state(keyless, case):
    client, refused = keyless.client, case in REFUSED
    headers = {
        k: v.replace("PORT", str(keyless.port)) for k, v in (REFUSED | ALLOWED)[case].items()
    }
    form = {"data": {"name": case}, "files": {"audio_sample": wav(tone())}}
    assert client.post(VOICES, headers=headers, **form).status_code == (403 if refused else 200)
    assert client.get(WEIGHTS, headers=headers).status_code == (403 if refused else 400)
    names = [voice["name"] for voice in client.get(VOICES).json()["voices"]]
    assert (case in names) != refused


def test_the_weight_routes_refuse_a_page_that_hides_itself(keyless):
    disguised = {"host": f"rebound.example:{keyless.port}"}
    for headers in (BROWSER, disguised):
        assert keyless.client.get(WEIGHTS, headers=headers).status_code == 403
        assert keyless.client.get("/tts", headers=headers).status_code == 400  # not for its origin


def test_a_websocket_opens_only_for_an_allowed_page(keyless):
    origins = (None, keyless.url, FRIEND, STRANGER, "null")
    assert [opening(keyless, origin=origin) for origin in origins] == [101, 101, 101, 403, 403]


@pytest.mark.parametrize("path", [*LISTINGS, "/health", "/metrics"])
def test_a_rebound_page_cannot_read_the_names_of_voices_and_models(keyless, keyed, path):
    for server in (keyless, keyed):
        rebound = {"host": f"rebound.example:{server.port}"}
        assert server.client.get(path, headers=BROWSER | rebound).status_code == 403
        for headers in (rebound, BROWSER, BROWSER | PROXIED):
            assert server.client.get(path, headers=headers).status_code == 200
    with_key = BROWSER | rebound | {"authorization": "Bearer secret"}
    assert keyed.client.get(path, headers=with_key).status_code == 200
