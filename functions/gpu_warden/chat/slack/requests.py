"""Requests from Slack: proving where one came from, and reading it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from slack_sdk.signature import SignatureVerifier

from gpu_warden.core.parsing import Unreadable

from .client import member_id

MOST_BYTES = 100_000
# The slash ends the host's name, so that nothing after it can lead elsewhere.
REPLY_PREFIXES = ("https://hooks.slack.com/", "https://hooks.slack-gov.com/")


@dataclass(frozen=True)
class Signed:
    body: str
    timestamp: str
    signature: str

    def is_genuine(self, signing_secret: str) -> bool:
        """Whether it was signed with our secret, in the last five minutes."""
        if not (signing_secret and self.timestamp.isascii() and self.timestamp.isdigit() and len(self.timestamp) < 12):
            return False
        verifier = SignatureVerifier(signing_secret)
        return self.signature.isascii() and verifier.is_valid(self.body, self.timestamp, self.signature)


@dataclass(frozen=True)
class Request:
    user: str
    response_url: str
    verb: str  # a button's action, or a command's first word
    words: tuple[str, ...]
    is_click: bool


def parse_request(body: str) -> Request:
    form = dict(parse_qsl(body))
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        request = _click(json.loads(form["payload"])) if "payload" in form else _command(form)
        if member_id(request.user) and request.response_url.startswith(REPLY_PREFIXES):
            return request
    raise Unreadable("it is neither a click nor a command, or its reply would not go to Slack")


def _click(payload: dict[str, Any]) -> Request:
    action = payload["actions"][0]
    words = tuple(action["value"].split())
    return Request(payload["user"]["id"], payload["response_url"], verb=action["action_id"], words=words, is_click=True)


def _command(form: dict[str, str]) -> Request:
    verb, *words = form.get("text", "").replace("`", " ").split() or ["help"]
    return Request(form["user_id"], form["response_url"], verb=verb.lower(), words=tuple(words), is_click=False)
