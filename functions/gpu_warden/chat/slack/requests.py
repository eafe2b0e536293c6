"""Requests from Slack: proving where one came from, and reading it."""

import json
from dataclasses import dataclass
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
        """Signed with our secret, in the last five minutes."""
        if not (signing_secret and self.timestamp.isascii() and self.timestamp.isdigit() and len(self.timestamp) < 12):
            return False
        return self.signature.isascii() and SignatureVerifier(signing_secret).is_valid(
            self.body, self.timestamp, self.signature
        )


@dataclass(frozen=True)
class Request:
    user: str
    response_url: str
    verb: str  # a button's action, or a command's first word
    words: tuple[str, ...]
    is_click: bool


def parse_request(body: str) -> Request:
    form = dict(parse_qsl(body))
    try:
        if "payload" in form:
            click = json.loads(form["payload"])
            action = click["actions"][0]
            request = Request(
                user=click["user"]["id"],
                response_url=click["response_url"],
                verb=action["action_id"],
                words=tuple(action["value"].split()),
                is_click=True,
            )
        else:
            verb, *words = form.get("text", "").replace("`", " ").split() or ["help"]
            request = Request(
                user=form["user_id"],
                response_url=form["response_url"],
                verb=verb.lower(),
                words=tuple(words),
                is_click=False,
            )
        if member_id(request.user) and request.response_url.startswith(REPLY_PREFIXES):
            return request
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise Unreadable("it is neither a click nor a command, or its reply would not go to Slack")
