"""What every request passes: who may ask, and one place where answers are counted and failures caught."""

import hmac
import math
import socket
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from speechlm.serve.errors import Refusal, as_refusal, log
from speechlm.serve.service import Service
from speechlm.serve.settings import Settings, host_name, ip_address, is_loopback

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; media-src blob:; base-uri 'none'; frame-ancestors 'none'",
}


def check_key(settings: Settings, headers: Headers, given: str | None = None) -> None:
    """`given` is for a browser's socket, which cannot have headers."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = given or (token.strip() if scheme.lower() == "bearer" else "")
    if settings.api_key and not hmac.compare_digest(given.encode(), settings.api_key.encode()):
        message = "the API key is wrong" if given else "this server needs a key, as Authorization: Bearer KEY"
        raise Refusal(message, "invalid_api_key", status=401)


def check_sender(settings: Settings, headers: Headers) -> None:
    """Any site can make a browser call this machine: directly, or by pointing a name of its own at it."""
    authority, origin = headers.get("host", "").lower(), headers.get("origin")
    name = host_name(authority) or ""
    known = is_loopback(name) or name in map(host_name, settings.hosts)
    if not is_loopback(settings.host):
        known = known or ip_address(name) is not None or name in (settings.host.lower(), socket.gethostname().lower())
    if not known:
        raise Refusal("this server does not go by that Host; see --allow-host", "foreign_host", status=403)
    if origin is not None and origin.lower() not in (f"http://{authority}", f"https://{authority}", *settings.origins):
        raise Refusal("pages of that Origin may not call this server; see --allow-origin", "foreign_origin", status=403)


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            return await self._request(scope, receive, send)
        try:
            if scope["type"] == "websocket":
                check_sender(self.service.settings, Headers(scope=scope))
        except Refusal:
            return await send({"type": "websocket.close"})  # before the handshake, this is a 403
        await self.app(scope, receive, send)

    async def _request(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 0

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            check_sender(self.service.settings, Headers(scope=scope))
            await self.app(scope, receive, sending)
        except Exception as error:
            refusal = as_refusal(error)
            if not status:  # else the response is left unfinished, which tells the client that it is cut short
                await refusal.response(1 + math.floor(self.service.batcher.turn_seconds))(scope, receive, sending)
            status = refusal.status
        # The route's own pattern, since a path or a query may hold a user's words.
        route, seconds = getattr(scope.get("route"), "path", "") or "other", time.perf_counter() - start
        self.service.metrics.requests.labels(route, status).inc()
        self.service.metrics.latency.labels(route).observe(seconds)
        if route.startswith("/v1/"):
            log.info("%s %d %.2f s", route, status, seconds)
