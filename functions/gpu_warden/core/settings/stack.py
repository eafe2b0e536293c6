"""The `[stack]` section: where stacks are deployed, and which of them is the hub."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from ..parsing import Unreadable, suggest
from ..units import format_label, format_location
from .values import Name, Positive, Section


def _account_id(text: str) -> str:
    digits = re.sub(r"[- ]", "", text)  # the console shows 1111-2222-3333
    if not re.fullmatch(r"\d{12}", digits):
        raise Unreadable("an account's id has 12 digits. Put it in quotes if it begins with 0")
    return digits


def _region(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{2,4}(-[A-Za-z]+)+-\d+", text):
        raise Unreadable("it is not the code of a region, such as eu-west-1")
    return text.lower()


def _target_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,39}", text):
        raise Unreadable("a name is one word of up to 40 letters, digits, dots, dashes and underscores")
    return text


class Target(Section):
    account: Annotated[str, AfterValidator(_account_id)]
    region: Annotated[str, AfterValidator(_region)]
    name: Annotated[str, AfterValidator(_target_name)] = ""
    profile: Name | None = None
    dry_run: bool = False
    monthly_budget: Positive | None = None

    @property
    def label(self) -> str:
        return format_label(self.name, self.account, self.region)

    @property
    def location(self) -> str:
        return format_location(self.name, self.account, self.region)

    @property
    def cdk_id(self) -> str:
        """What the CDK's commands call its stack."""
        return f"GpuWarden-{self.account}-{self.region}"

    def is_called(self, text: str) -> bool:
        """An account's id means all of its regions."""
        return text.strip().lower() in (self.label.lower(), self.account, f"{self.account}/{self.region}")


class Stack(Section):
    alarm_email: Annotated[str, Field(pattern=r"^[^@\s]+@[^@\s]+\.[^@\s]+$")] | None = None
    log_days: Literal[7, 14, 30, 60, 90, 180, 365] = 30
    kms_keys: tuple[Annotated[str, Field(pattern=r"^arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+$")], ...] = ()
    targets: tuple[Target, ...] = ()
    hub: Name | None = None

    @model_validator(mode="after")
    def _targets_can_be_told_apart(self) -> "Stack":
        if len({(target.account, target.region) for target in self.targets}) < len(self.targets):
            raise Unreadable("targets names one account and region twice")
        labels = [target.label.lower() for target in self.targets]
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise Unreadable(f'two targets are named "{twice}"; give each region of an account its own name')
        if self.hub and not self.hub_target:
            raise Unreadable(f'hub = "{self.hub}" is not the name of a target{suggest(self.hub, labels)}')
        return self

    @property
    def hub_target(self) -> Target | None:
        return next((target for target in self.targets if self.hub and target.label.lower() == self.hub.lower()), None)

    def target_at(self, account: str, region: str) -> Target | None:
        return next((target for target in self.targets if (target.account, target.region) == (account, region)), None)

    def targets_called(self, text: str) -> list[Target]:
        found = [target for target in self.targets if target.is_called(text)]
        if not found:
            labels = [target.label for target in self.targets]
            raise Unreadable(f'No target in stack.targets is called "{text}"{suggest(text, labels)}.')
        return found

    def select_targets(self, names: Iterable[str]) -> list[Target]:
        """The targets with any of these names, each once. No names means all."""
        named = [target for name in names for target in self.targets_called(name)]
        return list(dict.fromkeys(named or self.targets))
