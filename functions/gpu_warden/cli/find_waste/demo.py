"""`demo`: everything shown is read back from the simulated account after the real handlers have run in it."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from rich.console import Group
from rich.panel import Panel

from gpu_warden.clock import now
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.units import plural
from gpu_warden.kinds import class_of
from gpu_warden.operations.savings import savings_between
from gpu_warden.operations.status.overview import status

from ..accounts.connect import simulated
from ..accounts.destinations import Location
from ..accounts.targets import Answers
from ..render.columns import money
from ..render.output import say, text
from ..render.report import Column, Section
from ..render.terminal import console, print_parts, print_section
from ..reports.savings import WHOLE_DEMO, savings_report

if TYPE_CHECKING:
    from gpu_warden.simulator.account import SimulatedAccount
    from gpu_warden.simulator.slack import Post

FEATURED = "vision-dev"  # the short demo shows the messages about this host
MAIN_EVENTS = (Event.STOPPED, Event.TERMINATED, Event.SNOOZED, Event.STARTED)
_FOR_WORKLOADS = {Event.STOPPED: "parked", Event.STARTED: "woken", Event.SCALED: "node gone"}
_LINK_OR_DATE = re.compile(r"\*?<[^|>]*\|([^>]*)>\*?")


class Moment(NamedTuple):
    at: datetime
    resource: str
    what: str
    why: str


class LeftAlone(NamedTuple):
    host: str
    hourly: float | None
    why: str


_MOMENTS: list[Column[Moment]] = [
    Column("at", "When", text=lambda moment: f"{moment.at:%a %H:%M}"),
    Column("resource", "Resource"),
    Column("what", "What"),
    Column("why", "Why"),
]
_LEFT_ALONE: list[Column[LeftAlone]] = [
    Column("host", "Host"),
    Column("hourly", "Per hour", money),
    Column("why", "Why"),
]


def show_demo(*, full: bool) -> None:
    with simulated(WHOLE_DEMO) as aws:
        say("This is gpu-warden at work for one night, in a simulated AWS account.")
        timeline = sorted(_timeline(aws, full=full), key=lambda moment: moment.at)
        print_section(Section("What happened (UTC)", _MOMENTS, timeline))
        posts = aws.slack.posts if full else aws.slack.about(FEATURED)
        count = "The" if full else f"{len(posts)} of the {len(aws.slack.posts)}"
        print_section(Section(f"{count} messages in Slack"))
        for post in posts:
            _print_message(post)
        print_section(Section("Hosts that it left alone", _LEFT_ALONE, list(_left_alone(aws))))
        savings = {Location(aws.account_id, aws.region): savings_between(aws.deployment, aws.start, now())}
        report = savings_report(Answers(savings), by=None if full else "team", zone=aws.deployment.settings.timezone)
        print_parts([Section("What it saved"), *report.parts])
    say()
    more = "Other reports take --demo too." if full else "For every step: gpu-warden demo --full"
    say(f"Next: gpu-warden audit --demo. {more}", "bold")


def _print_message(post: "Post") -> None:
    title, *lines = _LINK_OR_DATE.sub(r"\1", post.text).splitlines()
    body = Group(text(title, "bold"), *map(text, lines))
    console().print(Panel(body, title=f"{post.at:%a %H:%M}", title_align="left", width=80))


def _timeline(aws: "SimulatedAccount", *, full: bool) -> Iterator[Moment]:
    for entry in aws.deployment.history.between(aws.start, now()):
        if entry.event is Event.SCALED and not _is_of_a_workload(entry):
            continue  # an endpoint's real counts follow below
        if full:
            yield Moment(at=entry.at, resource=entry.resource.label, what=_verb(entry), why=entry.reason)
        elif entry.event in MAIN_EVENTS:
            first_clause = re.split(r"[:.] |\.$| (?:until|at) \w{3} \d", entry.reason)[0]
            yield Moment(at=entry.at, resource=entry.resource.label, what=_verb(entry), why=first_clause)
    for served, part in aws.sagemaker.units.values():
        for at, count in part.counts:
            yield Moment(
                at=at, resource=served.name, what="scaled", why=f"The endpoint runs {plural(count, 'instance')}"
            )


def _is_of_a_workload(entry: Entry) -> bool:
    kind = class_of(entry.resource.id)
    return kind is not None and kind.name == "workload"


def _verb(entry: Entry) -> str:
    return _FOR_WORKLOADS.get(entry.event, entry.event) if _is_of_a_workload(entry) else entry.event


def _left_alone(aws: "SimulatedAccount") -> Iterator[LeftAlone]:
    decisions = {decision.resource.id: decision for decision in status(aws.as_a_person())}
    untagged = []
    for host in aws.deployment.instances.matching([{"Name": "instance-state-name", "Values": ["running"]}]):
        price = aws.deployment.prices.of_host(host)
        if host.id not in decisions:
            untagged.append(price)
        elif host.booted < aws.start:
            yield LeftAlone(host.label, price, decisions[host.id].reason)
    yield LeftAlone(plural(len(untagged), "other"), total(untagged), "They have no gpu-warden tag.")
