"""Sending messages through a webhook or a bot. The webhook's URL is itself a secret, so no error or log carries it."""

import logging
import re
import time
from collections.abc import Callable
from http.client import HTTPException
from typing import Any, TypeVar

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.http_retry import HttpRequest, HttpResponse, RetryState
from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler

from gpu_warden.core.notice import Posted

from .blocks import Message
from .credentials import Credentials
from .undelivered import Undelivered

API = WebClient.BASE_URL
TIMEOUT_SECONDS = 5
LONGEST_RETRY_SECONDS = 10
LOOKUP_REST_SECONDS = 600  # after one that failed, since each may take the whole timeout

_MEMBER = re.compile(r"[UW](?=[A-Z]*\d)[A-Z0-9]{8,12}")
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)  # the SDK logs the URL when it retries
Answer = TypeVar("Answer")


class _BriefRetries(RateLimitErrorRetryHandler):
    """Waits out a 429, unless the wait would eat the run's time. The next run sends the message instead."""

    def _can_retry(
        self,
        *,
        state: RetryState,
        request: HttpRequest,
        response: HttpResponse | None = None,
        error: Exception | None = None,
    ) -> bool:
        if response is None or response.status_code != 429:
            return False
        waits = [values[0] for name, values in response.headers.items() if name.lower() == "retry-after"]
        return all(wait.isdigit() and int(wait) <= LONGEST_RETRY_SECONDS for wait in waits)


def member_id(text: str) -> str:
    return text.upper() if _MEMBER.fullmatch(text.upper()) else ""


class Slack:
    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._posted_at: dict[str, float] = {}  # by channel
        self._no_lookups_until = 0.0
        self._options: dict[str, Any] = {
            "timeout": TIMEOUT_SECONDS,
            "retry_handlers": [_BriefRetries(max_retry_count=3)],
            "logger": _SILENT,
        }
        self._bot = WebClient(credentials.bot_token, API, **self._options) if credentials.bot_token else None
        self._members: dict[str, str] = {}

    @property
    def interactive(self) -> bool:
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
        self.post_to(self.credentials.webhook_url, body)
        return None

    def post_to(self, url: str, body: dict[str, Any]) -> None:
        answer = _attempt(lambda: WebhookClient(url, **self._options).send_dict(body))
        if answer.status_code != 200:
            code = answer.body if re.fullmatch(r"\w{1,40}", answer.body or "") else ""
            raise Undelivered(f"Slack answered {answer.status_code} {code}".strip())

    def rewrite(self, posted: Posted, message: Message) -> None:
        if bot := self._bot:
            _attempt(
                lambda: bot.chat_update(channel=posted.channel, ts=posted.ts, text=message.text, blocks=message.blocks)
            )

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
                if "users_not_found" not in str(why) and "missing_scope" not in str(why):
                    self._no_lookups_until = time.time() + LOOKUP_REST_SECONDS
                    return ""
                self._members[email] = ""
        return self._members.get(email, "")


def _attempt(call: Callable[[], Answer]) -> Answer:
    try:
        return call()
    except SlackApiError as error:
        code = str(error.response.get("error", ""))
        raise Undelivered(
            f"Slack answered {code if re.fullmatch(r'[a-z_]{1,40}', code) else 'with an error'}"
        ) from None
    except (OSError, HTTPException, SlackClientError, ValueError) as error:
        raise Undelivered(f"Slack could not be reached ({type(error).__name__})") from None
