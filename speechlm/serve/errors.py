"""Any failure as a status and one of OpenAI's error objects."""

import logging
import traceback
from typing import Any

from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from speechlm.errors import InputError, ModelError, OptionError, SpeechLMError, TagError

log = logging.getLogger("speechlm.serve")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_LONGEST_MESSAGE = 1000
_FRAMES = 12


class Refusal(SpeechLMError):
    """Clients retry 408, 409, 429 and 5xx, so those are only for what may go better next time."""

    def __init__(self, message: str, code: str, *, status: int = 400, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.status, self.param = code, status, param

    def to_dict(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"message": str(self)[:_LONGEST_MESSAGE], "type": kind, "param": self.param, "code": self.code}

    def response(self, retry_after: int = 1) -> JSONResponse:
        headers = {"Retry-After": str(retry_after)} if self.status in (429, 503) else {}
        headers |= {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        return JSONResponse({"error": self.to_dict()}, self.status, headers)


def client_left() -> Refusal:
    return Refusal("the client has left", "client_left", status=499)


def as_refusal(error: Exception) -> Refusal:
    """What to tell the client. A fault of the server's own is logged."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientDisconnect):
        return client_left()
    for kind, code in ((TagError, "unsupported_task"), (OptionError, "invalid_value"), (InputError, "invalid_input")):
        if isinstance(error, kind):
            return Refusal(str(error), code)
    if isinstance(error, ModelError):
        log.error("error: %s", error)
    else:  # its message may quote what was said
        place = "".join(traceback.format_tb(error.__traceback__, -_FRAMES))
        log.error("error: %s at\n%s", type(error).__name__, place.rstrip())
    return Refusal("the server failed; its log says where", "server_error", status=500)
