"""The routes put together, with those that need no engine."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio.to_thread
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from speechlm.serve import live, run, speech, transcriptions
from speechlm.serve.errors import Refusal
from speechlm.serve.guard import Guard, check_key
from speechlm.serve.service import Service

_PAGE = Path(__file__).parent / "page"
_PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # Each request waits in a thread of its own.
        anyio.to_thread.current_default_thread_limiter().total_tokens += service.settings.max_requests
        yield

    async def authorized(request: Request) -> None:
        check_key(service.settings, request.headers)

    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={HTTPException: _unrouted})
    app.state.service = service
    for router in (transcriptions.router, speech.router, run.router, _about(service)):
        app.include_router(router, dependencies=[Depends(authorized)])
    app.include_router(live.router)
    app.include_router(_public(service))
    app.add_middleware(Guard, service)
    if origins := service.settings.origins:
        shown = ["Retry-After", "X-Speechlm-Warnings"]
        methods = ["GET", "POST"]
        app.add_middleware(CORSMiddleware, origins, methods, allow_headers=["*"], expose_headers=shown)
    return app


async def _unrouted(request: Request, error: HTTPException) -> Response:
    message = f"{request.method} {request.url.path}: {error.detail.lower()}; the API is under /v1"
    response = Refusal(message, "unknown_url", status=error.status_code).response()
    response.headers.update(error.headers or {})
    return response


def _about(service: Service) -> APIRouter:
    router, settings = APIRouter(), service.settings
    limits = {name: getattr(settings, f"max_{name}") for name in ("megabytes", "seconds", "characters")}
    card = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "speechlm"}
    card |= {**service.catalog.to_dict(), "voices": [*dict.fromkeys(["default", *service.voices])], "limits": limits}

    @router.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @router.get("/v1/models/{name:path}")
    async def model() -> dict[str, Any]:
        """One model answers to every name."""
        return card

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _public(service: Service) -> APIRouter:
    router = APIRouter()
    files = {
        path.name: (path.read_bytes(), kind) for end, kind in _PAGE_TYPES.items() for path in _PAGE.glob(f"*{end}")
    }

    @router.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        service.check_running()
        return {"status": "ok"}

    @router.get("/page/{name}")
    async def file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name][0], media_type=files[name][1])

    @router.api_route("/", methods=["GET", "HEAD"])
    async def page() -> Response:
        return await file("index.html")

    return router
