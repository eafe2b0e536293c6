"""How commands find a stack: an SSM parameter with its table and settings, and more parameters if those are large."""

import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass

from gpu_warden import __version__
from gpu_warden.core.parsing import Unreadable

from .clients import FAILURES, Clients, Json, code_of
from .names import PARAMETER

ROOM = 3500  # of a parameter's 4,096 characters


@dataclass(frozen=True)
class PublishedStack:
    account_id: str
    table: str
    settings: Json
    release: str | None


def parameters_for(table: str, settings: Json) -> dict[str, str]:
    """Returns the parameters' values by name. The first is `PARAMETER`."""
    text = _as_json(settings)
    parts = []
    if len(text) > ROOM or "{{" in text or "}}" in text:  # SSM gives double braces a meaning
        packed = b64encode(zlib.compress(text.encode())).decode()
        parts = [packed[start : start + ROOM] for start in range(0, len(packed), ROOM)]
        settings = {"in_parts": len(parts)}
    return {
        PARAMETER: _as_json({"table": table, "release": __version__, "settings": settings}),
        **{f"{PARAMETER}-{number}": _as_json({"part": part}) for number, part in enumerate(parts, start=1)},
    }


def read_published(clients: Clients) -> PublishedStack | None:
    """Returns None if there is no stack. A missing part of large settings is an error."""
    try:
        parameter = clients.ssm.get_parameter(Name=PARAMETER)["Parameter"]
    except FAILURES as error:
        if code_of(error) != "ParameterNotFound":
            raise
        return None
    found = json.loads(parameter["Value"])
    settings = found["settings"]
    return PublishedStack(
        account_id=parameter["ARN"].split(":")[4],
        table=found["table"],
        settings=_unpacked(clients, settings["in_parts"]) if "in_parts" in settings else settings,
        release=found.get("release"),
    )


def _unpacked(clients: Clients, count: int) -> Json:
    parameters = (clients.ssm.get_parameter(Name=f"{PARAMETER}-{number + 1}") for number in range(count))
    packed = "".join(json.loads(answer["Parameter"]["Value"])["part"] for answer in parameters)
    try:
        settings: Json = json.loads(zlib.decompress(b64decode(packed)))
    except (ValueError, zlib.error):
        raise Unreadable("The stack's settings are being changed. Try again when its deployment has ended.") from None
    return settings


def _as_json(values: Json) -> str:
    return json.dumps(values, indent=0, default=str)  # on separate lines, so that no two braces meet
