"""Who may synthesise or change state: callers with the key, and no other site's web pages."""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stretto.server import playground
from stretto.server.errors import error_response
from stretto.server.transport.observe import PROBES, route_path

# Anyone may GET these. Open WebUI sends no key for its listings.
LISTINGS = ("/v1/models", "/v1/audio/models", "/v1/audio/voices", "/speakers")
OPEN_PATHS = {"/openapi.json", *playground.FILES, *PROBES, *LISTINGS}
STATEFUL_GETS = ("/set_gpt_weights", "/set_sovits_weights")

KEY_PROTOCOL = "openai-insecure-api-key."  # a browser cannot set a WebSocket's headers
ORIGIN = re.compile(r"[^/]+//[^/]+")
HOST = re.compile(r"(.*?)\.?(?::(\d+))?")
# Addresses, and names that nobody can register.
PRIVATE_NAME = re.compile(r"[\d.]+|\[.*\]|[^.]*|.*\.(localhost|local|internal)")

NO_KEY = "Send this server's key as `Authorization: Bearer KEY` or `X-API-Key: KEY`."
WRONG_KEY = "The key is not the one that this server was given as --api-key."
OTHER_ORIGIN = (
    "Web pages may use this server only if it is started with --cors-origin THEIR_ORIGIN."
)


class Access:
    def __init__(self, app: ASGIApp, key: str | None, origins: Collection[str]) -> None:
        self.app, self.key, self.origins = app, key, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        path, headers = route_path(scope), Headers(scope=scope)
        if scope.get("method") in ("GET", "HEAD") and path in OPEN_PATHS:
            if path in (*LISTINGS, *PROBES) and self._may_read_by_rebinding(scope, headers):
                return error_response(403, OTHER_ORIGIN, code="origin_not_allowed")
            return None
        if self._is_foreign(scope, headers, stateful_get=path in STATEFUL_GETS):
            return error_response(403, OTHER_ORIGIN, code="origin_not_allowed")
        if self.key and (problem := _key_problem(scope, headers, self.key)):
            challenge = {"www-authenticate": "Bearer"}
            return error_response(401, problem, None, "invalid_api_key", challenge)
        return None

    def _is_foreign(self, scope: Scope, headers: Headers, *, stateful_get: bool) -> bool:
        """Whether another site's page may have sent this. Programs send none of these headers."""
        browser, page = _is_browser(headers), _page(headers)
        if "*" in self.origins or page in self.origins:
            return False
        # Browsers say so themselves, but only to https and to loopback addresses.
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        host = headers.get("host", "").lower()
        if not self.key and (page or browser or stateful_get) and _may_be_rebound(scope, host):
            return True
        if page is None:  # typed into the address bar, or an <img> that hides its page
            return browser and stateful_get
        forwarded = headers.get("x-forwarded-host", "").partition(",")[0].strip().lower()
        return page.partition("://")[2] not in filter(None, (host, forwarded))

    def _may_read_by_rebinding(self, scope: Scope, headers: Headers) -> bool:
        """CORS hides an open route's answer from other sites, but not from a rebound one."""
        page = _page(headers)
        if "*" in self.origins or page in self.origins or "sec-fetch-site" in headers:
            return False
        if self.key and not _key_problem(scope, headers, self.key):
            return False
        host = headers.get("host", "").lower()
        return bool(page or _is_browser(headers)) and _may_be_rebound(scope, host)


def _is_browser(headers: Headers) -> bool:
    return "Mozilla/" in headers.get("user-agent", "") and "accept-language" in headers


def _page(headers: Headers) -> str | None:
    """The origin of the page that sent a request, if it says."""
    referer = ORIGIN.match(headers.get("referer", ""))
    return headers.get("origin") or (referer[0] if referer and _is_browser(headers) else None)


def _may_be_rebound(scope: Scope, host: str) -> bool:
    """A site that points its own name at 127.0.0.1 is same-origin, and can forge proxy headers.

    Its port gives it away: it has to be ours, and a reverse proxy's is another.
    """
    address, our_port = scope.get("server") or ("", None)
    parts = HOST.fullmatch(host)
    assert parts
    same_port = (parts[2] or "80") == str(our_port)
    return same_port and is_loopback(address) and not PRIVATE_NAME.fullmatch(parts[1])


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def _key_problem(scope: Scope, headers: Headers, key: str) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offers = [token.strip()] if scheme.lower() == "bearer" else []
    offers.append(headers.get("x-api-key", ""))  # as Cartesia's clients send it
    for protocol in scope.get("subprotocols", ()):
        if protocol.startswith(KEY_PROTOCOL):
            offer = protocol.removeprefix(KEY_PROTOCOL)
            offers += [offer, unquote(offer, "latin-1")]  # a subprotocol cannot hold / or =
    if any(secrets.compare_digest(offer.encode("latin-1"), key.encode()) for offer in offers):
        return None
    return WRONG_KEY if any(offers) else NO_KEY
