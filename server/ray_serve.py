"""Several engines behind Ray Serve's router. docs/deployment.md is its manual."""

from __future__ import annotations

import logging
from typing import Any

import torch
from pydantic import BaseModel, Field
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stretto.engine import DEFAULT_ROWS, Engine, LoadError
from stretto.models.gpt_sovits.collection import FAMILY
from stretto.server.app import create_app
from stretto.server.commands.options import log_at
from stretto.server.settings import Settings
from stretto.server.transport.access import STATEFUL_GETS

try:
    from ray import serve
except ImportError as error:
    raise LoadError('Ray Serve is an extra. In the checkout, run: pip install ".[ray]"') from error

log = logging.getLogger(__name__)

HEALTH_SECONDS = 2  # Ray replaces a replica that fails three checks in a row
MOST_WAITING = 256  # in each of Ray's proxies, when no replica can take a request; then 503


class Size(BaseModel):
    replicas: int | None = Field(None, ge=1)  # default: one for each GPU of this machine
    cpus: float = Field(1, gt=0)  # for each replica; Ray sets torch's threads from it


def app(args: dict[str, Any]) -> Any:
    """Ray's application builder. `args` holds `Size`'s fields and any of the server's settings."""
    size = Size(**args)
    settings = Settings(**{name: v for name, v in args.items() if name not in Size.model_fields})
    if settings.device not in ("auto", "cpu", "cuda"):
        raise LoadError("Ray gives each replica its GPU, so device must be auto, cpu or cuda.")
    if not settings.api_key:  # Ray runs a config file's builder on a node, away from the command.
        log.warning(
            "There is no API key: anyone who can reach Ray's HTTP port can synthesise speech, and "
            "add or delete voices. With a config file, set STRETTO_API_KEY before `ray start`."
        )
    if settings.device == "auto":
        settings.device = "cuda" if torch.cuda.device_count() else "cpu"
    gpus = int(settings.device == "cuda")
    rows = settings.max_batch or DEFAULT_ROWS[settings.device]
    replicas = size.replicas or gpus * torch.cuda.device_count() or 1
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="stretto",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": size.cpus, "num_gpus": gpus},
        # More than an engine accepts, so that it refuses at once what would wait unseen in Ray.
        max_ongoing_requests=rows + settings.max_queue + settings.max_connections,
        max_queued_requests=MOST_WAITING,
        health_check_period_s=HEALTH_SECONDS,
        graceful_shutdown_timeout_s=settings.grace,
        logging_config={"enable_access_log": False},  # the app writes a line for each request
    )
    return deployment.bind(settings, replicas)


class Replica:
    """The whole web application, around an engine of its own."""

    def __init__(self, settings: Settings, replicas: int) -> None:
        log_at(logging.INFO)
        self._engine, self._settings, self._replicas = settings.engine(), settings, replicas

    def __serve_build_asgi_app__(self) -> ASGIApp:
        web = create_app(self._engine, self._settings)
        if self._replicas > 1:  # innermost, so that the key is checked and the request logged
            refusal = Middleware(RefuseChoiceOfWeights, self._engine, self._settings)
            web.user_middleware.append(refusal)
        web.add_middleware(NameReplica, name=serve.get_replica_context().replica_id.unique_id)
        return web

    async def check_health(self) -> None:
        if failure := self._engine.health()["failure"]:
            raise RuntimeError(failure)


class RefuseChoiceOfWeights:
    """A choice would reach one replica, and the others would go on in another voice."""

    def __init__(self, app: ASGIApp, engine: Engine, settings: Settings) -> None:
        self.app, self.engine, self.settings = app, engine, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] == "http" and scope["path"] in STATEFUL_GETS and await self._has_choice():
            message = "Only one of several replicas would switch. Name the model in each request."
            answer = JSONResponse({"message": message}, 400)
        await answer(scope, receive, send)

    async def _has_choice(self) -> bool:
        families = [model.family for model in await self.engine.models(refresh=False)]
        return bool(self.settings.models_dir) or families.count(FAMILY) > 1


class NameReplica:
    """Says which replica answered, since /health and /metrics describe only that one."""

    def __init__(self, app: ASGIApp, name: str) -> None:
        self.app, self.name = app, name.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def named(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Ray's proxy makes the request's id, and adds that header itself.
                kept = [h for h in message.get("headers", ()) if h[0] != b"x-request-id"]
                message["headers"] = [*kept, (b"x-replica", self.name)]
            await send(message)

        await self.app(scope, receive, named)
