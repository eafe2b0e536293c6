"""`demo` runs the real handlers in a simulated account, and reads back from it what they did."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from rich.console import Group
from rich.panel import Panel

from gpu_warden.clock import now
from gpu_warden.core.history import Event
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.units import plural
from gpu_warden.kinds import class_of
from gpu_warden.operations.savings import savings_between
from gpu_warden.operations.status.overview import status

from ..accounts.connect import simulated
from ..accounts.destinations import Location
from ..accounts.targets import Answers
from ..render.columns import money
from ..render.output import console, print_parts, print_section, say, text
from ..render.report import Column, Section, Sentence
from ..reports.savings import WHOLE_DEMO, savings_report

if TYPE_CHECKING:
    from gpu_warden.simulator.account import SimulatedAccount
    from gpu_warden.simulator.slack import Post

FEATURED = "vision-dev"  # the short demo shows the messages about this host
MAIN_EVENTS = (Event.STOPPED, Event.TERMINATED, Event.SNOOZED, Event.STARTED)
SHORT_REASONS = {  # for the short demo. Each is how the recorded reason begins, and a test checks that.
    ("llm-finetune", Event.STOPPED): "Its job succeeded",
    ("crashed-run", Event.STOPPED): "Idle for 30m",
    ("demo-prep", Event.SNOOZED): "Its owner snoozed it",
    ("llm-finetune", Event.TERMINATED): "Its job succeeded",
    ("vision-dev", Event.STOPPED): "Idle for 1h 5m",
    ("analysis", Event.STOPPED): "Its hours end",
    ("vision/sketches", Event.STOPPED): "Idle since Fri 15 Jan 19:30 UTC",
    ("office-box", Event.STOPPED): "Idle for 25m",
    ("office-box", Event.STARTED): "It got a g5.4xlarge in a shortage",
    ("vision/sketches", Event.STARTED): "Its working hours are beginning",
}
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
        shown = (part for part in report.parts if full or not (isinstance(part, Sentence) and part.style == "dim"))
        print_parts([Section("What it saved"), *shown])
    say()
    more = "Other reports take --demo too." if full else "For every step: gpu-warden demo --full"
    say(f"Next: gpu-warden audit --demo. {more}", "bold")


def _print_message(post: "Post") -> None:
    title, *lines = _LINK_OR_DATE.sub(r"\1", post.text).splitlines()
    body = Group(text(title, "bold"), *map(text, lines))
    console().print(Panel(body, title=f"{post.at:%a %H:%M}", title_align="left", width=80))


def _timeline(aws: "SimulatedAccount", *, full: bool) -> Iterator[Moment]:
    for entry in aws.deployment.history.between(aws.start, now()):
        name, kind = entry.resource.label, class_of(entry.resource.id)
        is_workload = kind is not None and kind.name == "workload"
        if entry.event is Event.SCALED and not is_workload:
            continue  # an endpoint's real counts follow below
        verb = _FOR_WORKLOADS.get(entry.event, entry.event) if is_workload else entry.event
        if full:
            yield Moment(entry.at, name, verb, entry.reason)
        elif entry.event in MAIN_EVENTS:
            yield Moment(entry.at, name, verb, SHORT_REASONS.get((name, entry.event), entry.reason))
    for served, part in aws.sagemaker.units.values():
        for at, count in part.counts:
            yield Moment(at, served.name, "scaled", f"The endpoint runs {plural(count, 'instance')}")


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
