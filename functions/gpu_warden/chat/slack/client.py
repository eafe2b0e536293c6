"""Sending messages through a webhook or a bot. The webhook's URL is itself a secret, so no error or log carries it."""

import json
import logging
import re
import time
from collections.abc import Callable
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.http_retry import HttpResponse
from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler

from gpu_warden.chat.service import Undelivered
from gpu_warden.core.notice import Posted

from .blocks import Message
from .credentials import Credentials

API = WebClient.BASE_URL
TIMEOUT_SECONDS = 5
LONGEST_RETRY_SECONDS = 10
RETRIES = 3
LOOKUP_REST_SECONDS = 600  # after one that failed, since each may take the whole timeout

# Slack's own pattern. In small letters that would fit "walter" too, so there it takes the usual length and a digit.
_MEMBER = re.compile(r"[UW][A-Z0-9]{2,}|(?i:[UW](?=[A-Z]*\d)[A-Z0-9]{8,12})", re.ASCII)
_NOTHING_TO_POST = ("no_text", "invalid_payload", "invalid_blocks", "missing_text_or_fallback_or_attachments")
_THIS_MESSAGE_ONLY = ("invalid_blocks", "invalid_payload", "msg_blocks_too_long", "msg_too_long", "no_text")
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)  # the SDK logs the URL when it retries
Answer = TypeVar("Answer")


class Refusal(Undelivered):
    """Slack was reached, and said no."""

    def __init__(self, answer: str, code: str = "") -> None:
        super().__init__(f"Slack answered {answer}")
        self.code = code
        self.is_outage = not code.startswith(_THIS_MESSAGE_ONLY)


class _BriefRetries(RateLimitErrorRetryHandler):
    """Waits out a 429, unless the wait would eat the run's time. The next run sends the message instead."""

    def _can_retry(self, *, response: HttpResponse | None = None, **_: object) -> bool:
        if response is None or response.status_code != 429:
            return False
        return all(_is_brief(values[0]) for name, values in response.headers.items() if name.lower() == "retry-after")


class _NoRedirects(HTTPRedirectHandler):
    """Slack sends a URL that was cut short on to its home page, and the SDK's webhook client would follow it."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def member_id(text: str) -> str:
    return text.upper() if _MEMBER.fullmatch(text) else ""


class Slack:
    def __init__(self, credentials: Credentials, *, hub_takes_clicks: bool = False) -> None:
        self.credentials = credentials
        self._hub_takes_clicks = hub_takes_clicks
        self._posted_at: dict[str, float] = {}  # by channel
        self._no_lookups_until = 0.0
        options: dict[str, Any] = {
            "timeout": TIMEOUT_SECONDS,
            "retry_handlers": [_BriefRetries(max_retry_count=RETRIES)],
            "logger": _SILENT,
        }
        self._bot = WebClient(credentials.bot_token, API, **options) if credentials.bot_token else None
        self._members: dict[str, str] = {}

    @property
    def interactive(self) -> bool:
        if self._hub_takes_clicks:
            return self.is_bot or bool(self.credentials.from_app)
        return bool(self.credentials.signing_secret)

    @property
    def is_bot(self) -> bool:
        """A webhook reaches its own channel only."""
        return self._bot is not None

    def post(self, message: Message, channel: str = "") -> Posted | None:
        """`channel` may be a member's id, for a direct message."""
        if (early := self._posted_at.get(channel, 0) + 1 - time.time()) > 0:  # a channel takes one message a second
            time.sleep(min(early, 1))
        self._posted_at[channel] = time.time()
        body: dict[str, Any] = {**message._asdict(), "unfurl_links": False, "unfurl_media": False}
        if bot := self._bot:
            answer = _attempt(lambda: bot.chat_postMessage(channel=channel or self.credentials.channel, **body))
            return Posted(answer["channel"], answer["ts"])
        self._post_to_webhook(body)
        return None

    def check_webhook(self) -> None:
        """It posts nothing. Only a working webhook objects that a message is empty."""
        try:
            self._post_to_webhook({})
        except Refusal as why:
            if why.code not in _NOTHING_TO_POST:
                raise

    def post_to(self, url: str, body: dict[str, Any]) -> str:
        """Returns the answer's text."""
        status, text = _attempt(lambda: _post_json(url, body))
        if 300 <= status < 400:
            raise Refusal(f"{status}, a redirect, as it does for a URL that was cut short")
        if status != 200:
            code = text if re.fullmatch(r"\w{1,40}", text) else ""
            raise Refusal(f"{status} {code}".strip(), code)
        return text

    def _post_to_webhook(self, body: dict[str, Any]) -> None:
        if self.post_to(self.credentials.webhook_url, body) != "ok":
            raise Undelivered('the webhook did not answer "ok", so something other than Slack took the message')

    def rewrite(self, posted: Posted, message: Message) -> None:
        if bot := self._bot:
            _attempt(lambda: bot.chat_update(channel=posted.channel, ts=posted.ts, **message._asdict()))

    def member(self, owner: str, *, insist: bool = False) -> str:
        """The Slack id for an owner tag, if it is one or a bot can look it up.

        Look-ups rest after a failure, unless the caller insists.
        """
        bot = self._bot
        if not bot or "@" not in owner:
            return member_id(owner)
        if (email := owner.lower()) not in self._members and (insist or time.time() >= self._no_lookups_until):
            try:
                self._members[email] = member_id(_attempt(lambda: bot.users_lookupByEmail(email=email))["user"]["id"])
            except Undelivered as why:
                if not (isinstance(why, Refusal) and why.code in ("users_not_found", "missing_scope")):
                    self._no_lookups_until = time.time() + LOOKUP_REST_SECONDS
                    return ""
                self._members[email] = ""
        return self._members.get(email, "")


def _post_json(url: str, body: dict[str, Any], retries: int = RETRIES) -> tuple[int, str]:
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json;charset=utf-8"})
    try:
        answer = build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS)
    except HTTPError as refusal:
        answer = refusal
    with answer:
        text = answer.read(1000).decode(errors="replace").strip()
    wait = answer.headers.get("Retry-After", "1")
    if answer.status == 429 and retries and _is_brief(wait):
        time.sleep(int(wait))
        return _post_json(url, body, retries - 1)
    return answer.status, text


def _is_brief(wait: str) -> bool:
    return wait.isdigit() and int(wait) <= LONGEST_RETRY_SECONDS


def _attempt(call: Callable[[], Answer]) -> Answer:
    try:
        return call()
    except SlackApiError as error:
        code = str(error.response.get("error", ""))
        raise Refusal(code if re.fullmatch(r"[a-z_]{1,40}", code) else "with an error", code) from None
    except (OSError, HTTPException, SlackClientError, ValueError) as error:
        raise Undelivered(f"Slack could not be reached ({type(error).__name__})") from None
