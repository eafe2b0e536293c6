"""`status` and `explain`."""

from collections import defaultdict
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from gpu_warden.core.decision import Decision
from gpu_warden.core.formatting import format_duration, format_time
from gpu_warden.core.signals import Signal
from gpu_warden.core.units import MINUTE
from gpu_warden.operations.find import find
from gpu_warden.operations.overview import Explanation, explain, status
from gpu_warden.store.control import read_control

from .connect import stack
from .options import Place
from .output import about, heading, money, print_json, say, table, warn

BARS = "▁▂▃▄▅▆▇█"
COLUMNS = 26


def show_status(place: Place, as_json: bool) -> int:
    with stack(place) as run:
        decisions = status(run)
        control = read_control(run.deployment.table)
        settings = run.deployment.settings
    if as_json:
        print_json({"paused": control.paused, "dry_run": settings.dry_run, "resources": list(map(_data, decisions))})
    elif decisions:
        columns = ["Name", "Id", ">An hour", "Verdict", "Next", "Type", "Why"]
        table(columns, (_status_row(one, settings.timezone) for one in decisions), optional=["Why", "Type"])
    elif not run.problems:
        say("Nothing has opted in. `gpu-warden audit` finds candidates, and `gpu-warden enroll` tags them.")
    if not as_json and (control.paused or settings.dry_run):
        say(f"Paused by {control.by}." if control.paused else "This stack is on a dry run.", "yellow")
    for problem in dict.fromkeys(run.problems):
        warn(problem)
    return int(bool(run.problems))


def show_explanation(place: Place, name: str, as_json: bool) -> None:
    with stack(place) as run:
        why = explain(run, find(run, name))
        zone = run.deployment.settings.timezone
    decision = why.decision
    resource = decision.resource
    if as_json:
        print_json(_explanation_data(why))
        return
    say(
        f"{resource.label} ({resource.id}, {resource.type}, {money(resource.hourly)} an hour): {decision.verdict}",
        "bold",
    )
    say(decision.reason + (f" Next: {format_time(decision.deadline, zone)}." if decision.deadline else ""))
    for finding in decision.findings:
        reason = "" if finding.reason in decision.reason else finding.reason
        say(" ".join(filter(None, (f"Finding: it {finding.headline}.", reason, finding.advice))), "yellow")
    if why.signals:
        since = min(signal.series.since for signal in why.signals)
        heading(f"Evidence: the last {format_duration(decision.now - since)}")
        table(
            ["Signal", "Readings", ">Peak", ">Latest", "Idle below"],
            (_signal_row(one, since, decision.now) for one in why.signals),
        )
        say(f"{BARS[0]}{BARS[1]} under the threshold   {BARS[3]}{BARS[5]}{BARS[7]} at or over it   · no reading", "dim")
    heading("What would change it")
    say(why.decision.next_steps())
    heading("History")
    for entry in why.history:
        say(f"{format_time(entry.at, zone)}  {entry.event}: {entry.reason}")
    if not why.history:
        say("None in 14 days.")


def sparkline(signal: Signal, since: datetime, now: datetime) -> str:
    """The threshold lies between the second bar and the fourth, whatever the scale of the values."""
    width = max(5 * MINUTE, (now - since) / COLUMNS)
    peaks = defaultdict[int, float](float)
    for at, value in signal.series.points:
        column = max(0, (at - since) // width)
        peaks[column] = max(peaks[column], value)
    top = max([*peaks.values(), signal.threshold])

    def bar(value: float) -> str:
        if value < signal.threshold:
            return BARS[1] if value >= signal.threshold / 2 else BARS[0]
        return BARS[3 + round(4 * value / top)]

    return "".join(bar(peaks[n]) if n in peaks else "·" for n in range(-((since - now) // width)))


def _status_row(decision: Decision[Any], zone: ZoneInfo) -> list[str]:
    resource = decision.resource
    deadline = format_time(decision.deadline, zone) if decision.deadline else ""
    return [
        resource.name,
        resource.id,
        money(resource.hourly),
        decision.verdict,
        deadline,
        resource.type,
        decision.reason,
    ]


def _signal_row(signal: Signal, since: datetime, now: datetime) -> list[str]:
    values = [point.value for point in signal.series.points]
    figures = [f"{round(value, 2):g}{signal.unit}" for value in (max(values), values[-1])] if values else ["", ""]
    return [signal.name, sparkline(signal, since, now), *figures, f"{signal.threshold:g}{signal.unit}"]


def _data(decision: Decision[Any]) -> dict[str, Any]:
    findings = [{"headline": one.headline, "reason": one.reason, "advice": one.advice} for one in decision.findings]
    return about(decision.resource) | {
        "verdict": decision.verdict,
        "reason": decision.reason,
        "deadline": decision.deadline,
        "findings": findings,
    }


def _explanation_data(why: Explanation) -> dict[str, Any]:
    return _data(why.decision) | {
        "would_change": why.decision.next_steps(),
        "signals": [
            {"name": one.name, "unit": one.unit.strip(), "threshold": one.threshold, "points": one.series.points}
            for one in why.signals
        ],
        "history": [{"at": one.at, "event": one.event, "reason": one.reason} for one in why.history],
    }
