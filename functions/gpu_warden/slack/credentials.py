"""The contents of the Slack secret. No error raised here quotes any of it."""

import json
from dataclasses import dataclass, fields
from urllib.parse import urlsplit

from gpu_warden.core.parsing import Unreadable


@dataclass(frozen=True, repr=False)
class Credentials:
    webhook_url: str = ""
    bot_token: str = ""
    channel: str = ""
    signing_secret: str = ""


def parse_credentials(text: str) -> Credentials:
    text = text.strip().removeprefix("\N{BYTE ORDER MARK}")
    bare = "bot_token" if text.startswith("xox") else "webhook_url"
    try:
        given = json.loads(text) if text.startswith("{") else {bare: text.strip("\"'")}
    except ValueError:
        raise Unreadable("the Slack secret is not valid JSON") from None
    found = Credentials(**{field.name: str(given.get(field.name) or "").strip() for field in fields(Credentials)})
    if found.bot_token:
        if not found.channel:
            raise Unreadable("the Slack secret has a bot token but no channel; give JSON with bot_token and channel")
    elif not is_webhook(found.webhook_url):
        raise Unreadable("the Slack secret holds neither an https webhook URL nor a bot token")
    return found


def is_webhook(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    loopback = url.scheme == "http" and url.hostname in ("127.0.0.1", "localhost", "::1")
    return bool(url.hostname) and (url.scheme == "https" or loopback) and len(text.split()) == 1
