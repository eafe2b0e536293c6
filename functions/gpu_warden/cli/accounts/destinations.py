"""Which accounts and regions a command was asked about, and how to sign in to each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import boto3

from gpu_warden.aws.clients import FAILURES, Clients
from gpu_warden.aws.sessions import active_accounts, assume_role, new_session
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings.stack import Target
from gpu_warden.core.units import format_label
from gpu_warden.operations.audit.auditor import READ_ACTIONS

from ..input.options import Place, Selection
from ..render.errors import Failed, Failure
from ..render.report import Column, record
from .connect import local_settings, session


class Location(NamedTuple):
    account: str
    region: str
    name: str = ""

    @property
    def label(self) -> str:
        return format_label(self.name, self.account, self.region)

    @property
    def data(self) -> dict[str, str]:
        return record(LOCATION, self)


LOCATION: list[Column[Location]] = [Column("account"), Column("region"), Column("target", value=lambda at: at.name)]


@dataclass(frozen=True)
class Destination:
    label: str
    sign_in: Callable[[], boto3.Session] = field(repr=False)
    account: str = ""  # which the credentials must be for
    name: str = ""

    def location(self, account_id: str, region: str) -> Location:
        if self.account and account_id != self.account:
            cause = f"The credentials are for account {account_id}, not {self.account}."
            raise Failed(Failure(cause, "Check its profile."))
        return Location(account=account_id, region=region, name=self.name)


def destinations_of(selection: Selection) -> list[Destination]:
    if selection.demo:
        return [Destination("demo", partial(session, Place()))]
    if selection.names_targets:
        usual_profile = _only_profile(selection)
        return [_destination_of(target, usual_profile) for target in _targets(selection)]
    profiles: Sequence[str | None] = selection.profiles or [None]
    regions: Sequence[str | None] = selection.regions or [None]
    return [
        Destination(" in ".join(filter(None, (profile, region))), partial(session, Place(profile, region)))
        for profile in profiles
        for region in regions
    ]


def _destination_of(target: Target, usual_profile: str | None) -> Destination:
    place = Place(target.profile or usual_profile, target.region)
    return Destination(target.label, partial(session, place), target.account, target.name)


def _targets(selection: Selection) -> list[Target]:
    stack = local_settings(selection.config).stack
    if not stack.targets:
        advice = "Run this beside your gpu-warden.toml, or give --config."
        raise Failed(Failure("The settings list no stack.targets.", advice))
    named = stack.select_targets(selection.targets)
    chosen = [target for target in named if not selection.regions or target.region in selection.regions]
    if lacking := [region for region in selection.regions if region not in {target.region for target in chosen}]:
        raise Refused(f"None of those targets is in {lacking[0]}.")
    return chosen


def _only_profile(selection: Selection) -> str | None:
    if len(selection.profiles) > 1:
        raise Refused("With --all, --target or --org, give --profile once at most.")
    return next(iter(selection.profiles), None)


def accounts_of_organisation(selection: Selection, role: str) -> list[Destination]:
    if selection.demo or selection.names_targets:
        raise Refused("--org finds the accounts itself, so it takes none of --all, --target and --demo.")
    profile = _only_profile(selection)
    home = Clients(session(Place(profile, next(iter(selection.regions), None))))
    home_id = home.account_id()

    def sign_in(account_id: str, region: str) -> boto3.Session:
        try:
            credentials = assume_role(home, account_id=account_id, role=role, only=READ_ACTIONS)
        except FAILURES:
            if account_id != home_id:
                raise
            return session(Place(profile, region))  # StackSets put no role in the management account
        return new_session(**credentials, region_name=region)

    return [
        Destination(f"{name} ({account_id}) in {region}", partial(sign_in, account_id, region), account_id, name)
        for account_id, name in active_accounts(home)
        for region in selection.regions or [home.region]
    ]
