"""`stretto serve`: its flags, its socket, its log, its signals and its exit status."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from stretto.server.commands.memory import collect_only_new_objects, share_one_heap
from stretto.server.commands.options import (
    Device,
    Dtype,
    Lexicon,
    NoGuard,
    Voices,
    fail,
    log_at,
    reporting_errors,
    settings_from,
)

if TYPE_CHECKING:
    from stretto.server.transport.server import Server

log = logging.getLogger(__name__)

LAST_SECONDS = 5.0  # after the grace period, for a thread that will not stop


def serve(
    context: typer.Context,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]SPEC",
            help="starter (default), another known name such as gpt-sovits or cosyvoice3, "
            "a folder, or gpt.ckpt,sovits.pth; repeatable.",
        ),
    ] = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000.")] = None,
    device: Device = None,
    dtype: Dtype = None,
    max_batch: Annotated[
        int | None, Option(help="Segments decoded at once. Default: 32 on a CPU, 256 on a GPU.")
    ] = None,
    max_queue: Annotated[int | None, Option(help="Requests that may wait. Default: 256.")] = None,
    max_connections: Annotated[int | None, Option(help="Open sockets. Default: 4096.")] = None,
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Budget, such as 6GiB. Default: 90% of a GPU's, 80% of RAM."),
    ] = None,
    models_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Fine-tunes to load when they are asked for.")
    ] = None,
    voices: Voices = None,
    clip_dir: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Another folder that ref_audio_path may name; repeatable."),
    ] = None,
    default_voice: Annotated[
        str | None, Option(metavar="NAME", help="The stored voice for requests that name none.")
    ] = None,
    lexicon: Lexicon = None,
    api_key: Annotated[str | None, Option(metavar="KEY", help="Require this bearer key.")] = None,
    cors_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Let this site's pages call the server; repeatable."),
    ] = None,
    grace: Annotated[
        float | None, Option(metavar="SECONDS", help="For live streams at shutdown. Default: 25.")
    ] = None,
    no_guard: NoGuard = None,
) -> None:
    """Serve speech over HTTP. Each option is also a variable: --max-batch is STRETTO_MAX_BATCH."""
    if context.args:
        fail(f"Give a model as an option: stretto serve --model {context.args[0]}")
    with _signals() as stopper:  # first, as even the imports take seconds
        share_one_heap()
        log_at(logging.INFO)
        log.info("Loading.")
        from stretto.server.transport.access import is_loopback
        from stretto.server.transport.server import Server

        settings = settings_from(**context.params)
        with _bind(settings.host, settings.port) as listener:  # so that a taken port fails at once
            if not settings.api_key and not is_loopback(listener.getsockname()[0]):
                log.warning(
                    "Listening on %s with no --api-key: anyone who can reach this port can "
                    "synthesise speech, and add or delete voices.",
                    settings.host,
                )
            with reporting_errors():
                server = Server(settings.engine(), settings)
            log.info("Warming up.")
            _log_requests_bare()
            collect_only_new_objects()
            stopper.server, stopper.grace = server, settings.grace
            try:
                server.run([listener])
            except SystemExit:  # the warm-up failed, and uvicorn has logged why
                _exit(1)
            _exit(server.failed)


class Stopper:
    """The first signal starts the grace period, and a second one ends it."""

    server: Server | None = None
    grace = 0.0

    def __call__(self, *_: object) -> None:
        server = self.server
        if not server or not server.started:  # still loading, so there is nothing to finish
            _exit(0)
        server.force_exit, server.should_exit = server.should_exit, True
        seconds = LAST_SECONDS + (0 if server.force_exit else self.grace)
        threading.Timer(seconds, lambda: _exit(server.failed)).start()


@contextmanager
def _signals() -> Iterator[Stopper]:
    stopper = Stopper()
    before = {number: signal.signal(number, stopper) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stopper
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _exit(status: int) -> NoReturn:
    """Python's own exit would wait for every thread, a hung one too. The log is unbuffered."""
    os._exit(status)


def _log_requests_bare() -> None:
    """With no prefix, so that each line is JSON."""
    requests = logging.getLogger("stretto.requests")
    requests.handlers, requests.propagate = [logging.StreamHandler()], False
    # That is how a failed stream is meant to end, and its own line says so.
    unfinished = "ASGI callable returned without completing response."
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.msg != unfinished)


def _bind(host: str, port: int) -> socket.socket:
    """A socket that refuses connections until the server is warm and listens on it."""
    # Asyncio turns Nagle's delay off only for sockets that name their protocol.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        fail(f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port.")
    return listener
