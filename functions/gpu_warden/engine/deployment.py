"""One deployed stack: its account, its table and its chat service. It lives as long as its process."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import boto3

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, ODD_REPLY
from gpu_warden.chat.service import Chat, NoChat, Undelivered
from gpu_warden.chat.slack.credentials import parse_credentials, without_signing_secret
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import format_location
from gpu_warden.store.history import History
from gpu_warden.store.table import Table

if TYPE_CHECKING:  # a sweep that has nothing to say starts faster without these
    from aws_lambda_powertools.utilities.parameters import SecretsProvider

    from gpu_warden.chat.slack.client import Slack

SECRET_SECONDS = 120


class Deployment(Account):
    def __init__(
        self,
        *,
        settings: Settings,
        session: boto3.Session,
        account_id: str,
        table: str,
        secret: str,
        release: str | None = None,
    ) -> None:
        super().__init__(settings.for_target(account_id, session.region_name), session)
        self.account_id = account_id
        self.release = release  # the stack's version of gpu-warden, if a command has read it from the stack's parameter
        self.target = settings.stack.target_at(account_id, session.region_name)
        # A spoke is a stack that has a hub, and is not that hub.
        self.is_spoke = bool(self.target) and settings.stack.hub_target not in (None, self.target)
        self.secret = secret
        self.table = Table(self.clients.dynamodb, table)
        self.history = History(self.table)
        self._secrets: SecretsProvider | None = None
        self._slack: Slack | None = None

    @cached_property
    def location(self) -> str:
        """As every message names it: `research (111122223333), us-east-1`."""
        name = (self.target.name if self.target else "") or self._alias()
        return format_location(name, self.account_id, self.clients.region)

    def _alias(self) -> str:
        try:
            return next(iter(self.clients.iam.list_account_aliases()["AccountAliases"]), "")  # there is one at most
        except (*FAILURES, *ODD_REPLY):
            return ""

    def part_to_keep(self, credentials: str) -> str:
        """A spoke neither stores nor uses Slack's signing secret."""
        return without_signing_secret(credentials) if self.is_spoke else credentials

    def chat(self) -> Chat:
        """Chooses the service that messages go to. Raises `Undelivered` if its credentials cannot be read."""
        if not self.settings.slack.enabled:
            return NoChat()
        from gpu_warden.chat.slack.service import SlackChat

        return SlackChat(self.slack(), lambda: self.location)

    def slack(self) -> Slack:
        from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider

        from gpu_warden.chat.slack.client import Slack

        self._secrets = self._secrets or SecretsProvider(boto3_client=self.clients.secrets)
        try:
            stored = str(self._secrets.get(self.secret, max_age=SECRET_SECONDS))
            credentials = parse_credentials(self.part_to_keep(stored))
        except (GetParameterError, Unreadable) as error:
            raise Undelivered(str(error)) from None
        if not self._slack or self._slack.credentials != credentials:
            self._slack = Slack(credentials, hub_takes_clicks=self.is_spoke and self.settings.slack.app)
        return self._slack
