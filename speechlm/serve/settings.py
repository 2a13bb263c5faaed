"""Where the server listens, whom it answers, and how much it takes."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from speechlm.errors import OptionError


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000  # 0 takes any free one
    api_key: str | None = field(default=None, repr=False)
    hosts: tuple[str, ...] = ()  # other names that the server is reached by
    origins: tuple[str, ...] = ()  # other sites whose pages may call it
    certificate: Path | None = None
    private_key: Path | None = None
    voices: Path | None = None  # a folder of recordings, which requests name by their stems
    max_megabytes: float = 25
    max_seconds: float = 1800
    max_characters: int = 20_000
    max_requests: int = 32  # running and waiting together; a live stream is one
    batch_size: int = 16
    idle_seconds: float = 60  # that an upload or a live stream may send nothing

    def __post_init__(self) -> None:
        for name in ("max_megabytes", "max_seconds", "max_characters", "max_requests", "batch_size", "idle_seconds"):
            if not 0 < getattr(self, name) < float("inf"):
                raise OptionError(f"{name} must be more than 0, not {getattr(self, name)}")
        if not 0 <= self.port < 2**16:
            raise OptionError(f"port must be from 0 to 65535, not {self.port}")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable() and " " not in self.api_key):
            raise OptionError("the API key travels in a header, so it must be ASCII with no spaces")
        for name in self.hosts:
            if host_name(name) is None or "/" in name or "*" in name:
                raise OptionError(f"an allowed host is a name such as speech.example.org, not {name!r}")
        for origin in self.origins:
            if "://" not in origin or "/" in origin.partition("://")[2] or origin != origin.lower() or "*" in origin:
                raise OptionError(f"an allowed origin is written as https://example.org, with no path, not {origin!r}")
        if not self.api_key and (public := [n for n in (self.host, *self.hosts) if not is_loopback(n)]):
            raise OptionError(f"other machines can reach {public[0]!r}, so it needs --api-key or SPEECHLM_API_KEY")
        if self.private_key and not self.certificate:
            raise OptionError("a private key needs its --certificate")


def host_name(authority: str) -> str | None:
    """The name or address in a Host header."""
    try:
        return urlsplit(f"//{authority}").hostname
    except ValueError:
        return None


def ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = ip_address(name)
    return address.is_loopback if address else name.lower() == "localhost"
