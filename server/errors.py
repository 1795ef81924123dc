"""Every failure, as a status and a body in OpenAI's shape."""

from __future__ import annotations

import errno
import json
import logging
from collections.abc import Callable, Mapping
from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import RedirectResponse, Response
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from stretto.engine import InputError, LoadError, OverloadedError, SynthesisError
from stretto.models.errors import UnknownNameError
from stretto.server.transport.observe import NO_ANSWER, route_path
from stretto.server.voices.store import ConflictError, StorageError

log = logging.getLogger(__name__)

TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
METHODS = ("GET", "POST", "DELETE")
MOST_PROBLEMS = 40
RETRY_SOON = {"retry-after": "1"}
FINAL = {"x-should-retry": "false"}  # or OpenAI's packages would retry a 409 or a 5xx


class ProtocolError(InputError):
    """A message on a WebSocket is refused."""

    def __init__(self, code: str, message: str, param: str | None = None, status: int = 400):
        super().__init__(message, param)
        self.code, self.status = code, status


def error_response(
    status: int,
    message: str,
    param: str | None = None,
    code: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    kind = TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    error = {"message": message, "type": kind, "param": param, "code": code}
    return json_response(status, {"error": error}, headers)


def json_response(status: int, body: object, headers: Mapping[str, str] | None = None) -> Response:
    """A message may quote half a surrogate pair, which only an escape can carry."""
    content = json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
    return Response(content, status, headers, "application/json")


def fastapi_error(error: RequestValidationError) -> Response:
    """FastAPI's own 422, without the input that it would quote."""
    problems = [{key: each[key] for key in ("type", "loc", "msg")} for each in error.errors()]
    return json_response(422, {"detail": problems})


def openai_error(error: Exception, fields: Mapping[str | None, str] = {}) -> Response:
    """`fields` has an interface's own names for the engine's fields."""
    if isinstance(error, StorageError):
        log.error("%s (%s)", error, error.__cause__)
        return error_response(507, str(error), None, "storage_failed", FINAL)
    for cause in (error, error.__cause__):  # large bodies wait in temporary files
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return error_response(507, "The server's disk is full.", code="storage_failed")
    match error:
        case UnknownNameError(param=param):
            return error_response(404, str(error), fields.get(param, param), f"{param}_not_found")
        case ConflictError():
            return error_response(409, str(error), error.param, error.code, FINAL)
        case ProtocolError():
            return error_response(error.status, str(error), error.param, error.code)
        case InputError(param=param):
            return error_response(400, str(error), fields.get(param, param))
        case ClientDisconnect():
            return error_response(NO_ANSWER, "The client has left.")
        case RequestValidationError():
            return error_response(400, *_first_problem(error))
        case OverloadedError():
            return error_response(429, str(error), None, "queue_full", RETRY_SOON)
        case HTTPException():
            return error_response(error.status_code, error.detail, headers=error.headers)
        case SynthesisError():
            return error_response(500, str(error), code="synthesis_failed")
        case LoadError():
            return error_response(500, str(error), "model", "load_failed", FINAL)
    return error_response(500, "The server failed; see its log.")


def _first_problem(error: RequestValidationError) -> tuple[str, str | None]:
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        cause, place = problem["ctx"]["error"].removesuffix(" at"), problem["loc"][-1]
        return f"The body is not valid JSON: {cause}, at character {place}.", None
    if len(problem["loc"]) < 2:
        return "The body must be a JSON object, sent as Content-Type: application/json.", None
    param = str(problem["loc"][1])
    return f"{param}: {problem['msg']}.", param


def _explained(error: HTTPException, request: Request) -> HTTPException:
    """The framework's own refusals do not name their cause."""
    if isinstance(cause := error.__cause__, UnicodeDecodeError):
        return HTTPException(400, f"The body is not valid UTF-8, at byte {cause.start}.")
    if error.status_code not in (404, 405):
        return error
    path = route_path(request.scope)

    def match(**changes: str) -> Match:
        scope = {**request.scope, "path": path, "root_path": "", **changes}
        return max((route.matches(scope)[0] for route in request.app.routes), key=lambda m: m.value)

    if error.status_code == 405:
        allowed = [method for method in METHODS if match(method=method) == Match.FULL]
        message = f"{path[:200]!r} takes {' or '.join(allowed)}, not {request.method}."
        return HTTPException(405, message, {"allow": ", ".join(allowed)})
    if match(type="websocket") == Match.FULL:
        return HTTPException(404, f"{path!r} needs a WebSocket. A proxy must pass Upgrade on.")
    message = f"There is nothing at {path[:200]!r}."
    for other in (f"/v1{path}", path.removeprefix("/v1")):  # a base URL lacks it, or repeats it
        if other != path and match(path=other) != Match.NONE:
            return HTTPException(404, f"{message} Did you mean {other[:200]!r}?")
    return HTTPException(404, message)


def _slash_redirect(app: FastAPI, scope: Scope) -> Response | None:
    """To the route that a path misses by a last slash. Relative, so a proxy's prefix is kept."""
    path = route_path(scope)
    other = path.removesuffix("/") if path else "/"
    changed = {**scope, "path": other, "root_path": ""}
    if scope["type"] != "http" or all(r.matches(changed)[0] == Match.NONE for r in app.routes):
        return None
    name = quote(scope["path"].removesuffix("/").rpartition("/")[2])
    target = f"../{name}" if path else f"./{name}/"
    query = scope["query_string"].decode("latin-1")
    return RedirectResponse(f"{target}?{query}" if query else target)


def handle_errors(app: FastAPI, shapes: Mapping[str, Callable[[Exception], Response]] = {}) -> None:
    """`shapes` has the paths whose clients expect another shape."""

    async def respond(request: Request, error: Exception) -> Response:
        if isinstance(error, RequestValidationError):  # a long list has a problem for each item
            error = RequestValidationError(error.errors()[:MOST_PROBLEMS])
        elif isinstance(error, HTTPException):
            error = _explained(error, request)
        return shapes.get(route_path(request.scope), openai_error)(error)

    async def respond_and_close(request: Request, error: Exception) -> Response:
        response = await respond(request, error)
        response.headers["connection"] = "close"  # as uvicorn will, having logged the error
        return response

    async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
        if redirect := _slash_redirect(app, scope):
            return await redirect(scope, receive, send)
        raise HTTPException(404)  # the router by itself would give a WebSocket a bare 403

    app.router.default, app.router.redirect_slashes = not_found, False
    known = (InputError, LoadError, OverloadedError, StorageError, SynthesisError)
    for kind in (*known, ClientDisconnect, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, respond)
    # A handler for Exception would answer from outside all middleware, with no id and no CORS.
    app.add_middleware(ServerErrorMiddleware, handler=respond_and_close)
