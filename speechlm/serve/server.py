"""Listening, and stopping without losing work."""

import asyncio
import logging
import signal
import socket

import uvicorn

from speechlm.errors import OptionError, cause
from speechlm.serve.app import create_app
from speechlm.serve.live import LARGEST_MESSAGE
from speechlm.serve.service import Service


class Server(uvicorn.Server):
    """It has its port from the start, so that `url` is known before it runs."""

    def __init__(self, service: Service) -> None:
        self.service, settings = service, service.settings
        # uvicorn's access log has query strings, and the form parser's warnings quote the body.
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
        config = uvicorn.Config(
            create_app(service),
            access_log=False,
            log_config=None,
            log_level="warning",
            ws_max_size=LARGEST_MESSAGE,
            ws_per_message_deflate=False,
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.private_key,
        )
        try:
            config.load()
        except OSError as error:
            raise OptionError(f"cannot use the certificate {settings.certificate}: {cause(error)}") from error
        super().__init__(config)
        family, host = (
            (socket.AF_INET6, f"[{settings.host}]") if ":" in settings.host else (socket.AF_INET, settings.host)
        )
        try:
            self.listener = socket.create_server((settings.host, settings.port), family=family)
        except OSError as error:
            reason = cause(error).partition(" (while")[0]
            raise OptionError(f"cannot listen on {host}:{settings.port}: {reason}") from error
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each answer waits 40 ms for an ACK
        self.url = f"http{'s' * config.is_ssl}://{host}:{self.listener.getsockname()[1]}"

    def stop_on_signals(self) -> None:
        """uvicorn raises a signal again once it has stopped, which would make a clean stop look like a crash."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run(sockets or [self.listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn waits for requests but cuts sockets off, so live streams get their last words first."""
        self.service.stopping.set()
        while self.service.sockets and not self.force_exit:
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)
        await asyncio.to_thread(self.service.batcher.close)
