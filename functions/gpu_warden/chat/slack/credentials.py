"""The contents of the Slack secret. No error raised here quotes any of it."""

import json
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any
from urllib.parse import urlsplit

from gpu_warden.core.parsing import Unreadable


@dataclass(frozen=True, repr=False)
class Credentials:
    webhook_url: str = ""
    bot_token: str = ""
    channel: str = ""
    signing_secret: str = ""
    from_app: str = ""  # "yes" for a webhook that came with a signing secret, whose app therefore takes clicks


def parse_credentials(text: str) -> Credentials:
    given = _values_in(text)
    found = Credentials(**{field.name: str(given.get(field.name) or "").strip() for field in fields(Credentials)})
    if found.bot_token:
        if not found.channel:
            raise Unreadable("the Slack secret has a bot token but no channel; give JSON with bot_token and channel")
    elif not _is_webhook(found.webhook_url):
        raise Unreadable("the Slack secret holds neither an https webhook URL nor a bot token")
    return found


def without_signing_secret(text: str) -> str:
    """The text comes back unchanged if it has none."""
    with suppress(Unreadable):
        values = _values_in(text)
        if values.pop("signing_secret", ""):
            return json.dumps(values if values.get("bot_token") else values | {"from_app": "yes"})
    return text


def _values_in(text: str) -> dict[str, Any]:
    text = text.strip().removeprefix("\N{BYTE ORDER MARK}")
    bare = "bot_token" if text.startswith("xox") else "webhook_url"
    try:
        return json.loads(text) if text.startswith("{") else {bare: text.strip("\"'")}
    except ValueError:
        raise Unreadable("the Slack secret is not valid JSON") from None


def _is_webhook(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    loopback = url.scheme == "http" and url.hostname in ("127.0.0.1", "localhost", "::1")
    return bool(url.hostname) and (url.scheme == "https" or loopback) and len(text.split()) == 1
