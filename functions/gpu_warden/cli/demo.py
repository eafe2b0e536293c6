"""`demo`: everything shown is read back from the simulated account after the real handlers have run in it."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from rich.console import Group
from rich.panel import Panel

from gpu_warden.core.formatting import plural
from gpu_warden.core.history import Event
from gpu_warden.engine.run import now
from gpu_warden.kinds.workload.rules.facts import WORKLOAD
from gpu_warden.operations.overview import status
from gpu_warden.operations.savings import savings_between

from .connect import simulated
from .destinations import Location
from .output import heading, money, say, show, table, text
from .savings import WHOLE_DEMO, print_savings
from .targets import Answers

if TYPE_CHECKING:
    from gpu_warden.simulator.account import SimulatedAccount


def show_demo() -> None:
    say("The real handlers in a simulated account, Friday 17:00 to Saturday 08:30 UTC. Nothing reaches AWS.")
    with simulated(WHOLE_DEMO) as aws:
        heading("What Slack was told")
        for post in aws.slack.posts:
            first, *rest = (re.sub(r"\*?<!date[^|]*\|([^>]*)>\*?", r"\1", line) for line in post.text.splitlines())
            body = Group(text(first, "bold"), *map(text, rest))
            show(Panel(body, title=f"{post.at:%a %H:%M}", title_align="left", width=118))
        heading("Timeline")
        table(
            ["When", "Resource", "What", "Why"],
            ((f"{at:%a %H:%M}", *row) for at, *row in sorted(_timeline(aws), key=lambda row: row[0])),
        )
        heading("Still running, and why")
        table(["Host", ">An hour", "Verdict", "Why"], _kept(aws))
        heading("Saved")
        savings = savings_between(aws.deployment, aws.start, now())
        print_savings(Answers({Location(aws.account_id, aws.region): savings}), None, aws.deployment.settings.timezone)
    heading("Try next, with --demo")
    say("gpu-warden audit | backtest | jobs | status | explain vision-dev | savings | showback --by team | doctor")
    say("gpu-warden plan --params 7B --gpu-hours 320")


def _timeline(aws: "SimulatedAccount") -> Iterator[tuple[datetime, str, str, str]]:
    for entry in aws.deployment.history.between(aws.start, now()):
        if entry.event is not Event.SCALED:
            yield entry.at, entry.resource.label, entry.event, entry.reason
        elif entry.resource.id.startswith(WORKLOAD):
            yield entry.at, entry.resource.label, "saving", entry.reason
    for served, part in aws.sagemaker.units.values():
        for at, count in part.counts:
            yield at, served.name, f"runs {plural(count, 'instance')}", "AWS scaled it, within the limits due then."


def _kept(aws: "SimulatedAccount") -> Iterator[tuple[str, ...]]:
    decisions = {one.resource.id: one for one in status(aws.as_a_person())}
    for host in aws.deployment.instances.matching([{"Name": "instance-state-name", "Values": ["running"]}]):
        label = host.label
        price = money(aws.deployment.prices.of_host(host))
        if decision := decisions.get(host.id):
            yield label, price, decision.verdict, decision.reason
        else:
            yield label, price, "not opted in", "It has no gpu-warden tag, so it is never touched."
