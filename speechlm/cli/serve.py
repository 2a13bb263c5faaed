"""`speechlm serve`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

import speechlm
from speechlm.cli import common
from speechlm.errors import OptionError
from speechlm.serve.settings import Settings


def serve(
    host: Annotated[str, typer.Option(help="Any but a loopback address needs an API key.")] = Settings.host,
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = Settings.port,
    model: common.ModelOption = None,
    voices: Annotated[Path | None, typer.Option(help="A folder of recordings, each a voice of its name.")] = None,
    api_key: Annotated[str | None, typer.Option(envvar="SPEECHLM_API_KEY", help="Clients must send this.")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="Another name of this server; repeatable.")] = None,
    allow_origin: Annotated[list[str] | None, typer.Option(help="A site whose pages may call; repeatable.")] = None,
    certificate: Annotated[Path | None, typer.Option(help="Serve HTTPS with this PEM file.")] = None,
    private_key: Annotated[Path | None, typer.Option(help="The certificate's key, if it is apart.")] = None,
    max_megabytes: Annotated[float, typer.Option(help="Of a request.")] = Settings.max_megabytes,
    max_seconds: Annotated[float, typer.Option(help="Of an upload, once decoded.")] = Settings.max_seconds,
    max_characters: Annotated[int, typer.Option(help="Of a text.")] = Settings.max_characters,
    max_requests: Annotated[int, typer.Option(help="Running and waiting; more get 429.")] = Settings.max_requests,
    batch_size: Annotated[int, typer.Option(help="Segments decoded together.")] = Settings.batch_size,
    device: common.DeviceOption = None,
    precision: common.PrecisionOption = common.PrecisionName.fast,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Log no line for each request.")] = False,
) -> None:
    """Serve the OpenAI audio API, a live socket and a page."""
    settings = Settings(
        host=host,
        port=port,
        api_key=api_key,
        hosts=tuple(allow_host or ()),
        origins=tuple(allow_origin or ()),
        certificate=certificate,
        private_key=private_key,
        voices=voices,
        max_megabytes=max_megabytes,
        max_seconds=max_seconds,
        max_characters=max_characters,
        max_requests=max_requests,
        batch_size=batch_size,
    )
    try:
        from speechlm.serve.errors import log
        from speechlm.serve.server import Server
        from speechlm.serve.service import Service
    except ModuleNotFoundError as error:
        raise OptionError(f'serving needs {error.name}: pip install ".[serve]"') from error

    with common.mentioning_downloads():
        engine = speechlm.load(model, device=device, precision=precision.value).engine
        place = engine.describe()["device"]
        server = Server(Service(engine, settings, Path(model or "starter").resolve().name))
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    server.stop_on_signals()
    print(f"Serving {server.service.name} on {place} at {server.url}", file=sys.stderr, flush=True)
    server.run()
