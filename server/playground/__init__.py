"""The playground: static pages at `/` and `/docs`, and the files that they load."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import APIRouter, Response

# Not `mimetypes`: on Windows it reads the registry, where .js is often text/plain.
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
PAGES = {"index.html": "/", "docs.html": "/docs"}
# By URL path. They hold no secret, so a GET needs no key: the page itself asks for one.
FILES = {
    PAGES.get(file.name, f"/playground/{file.name}"): file
    for file in (Path(__file__).parent / "data").iterdir()
    if file.suffix in MEDIA_TYPES
}
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # so that an upgrade never mixes old modules with new
}


def routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    for path, file in FILES.items():
        router.add_api_route(path, _sender(file), methods=["GET", "HEAD"])
    return router


def _sender(file: Path) -> Callable[[], Awaitable[Response]]:
    content = file.read_bytes()

    async def send() -> Response:
        return Response(content, headers=HEADERS, media_type=MEDIA_TYPES[file.suffix])

    return send
