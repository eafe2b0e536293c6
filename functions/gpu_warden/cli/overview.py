"""`status` and `explain`."""

from collections import defaultdict
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from gpu_warden.core.decision import Outcome
from gpu_warden.core.formatting import spell_duration, spell_time
from gpu_warden.core.units import MINUTE
from gpu_warden.operations.overview import Explanation, Signal, explain, status
from gpu_warden.operations.requests import find
from gpu_warden.store.control import read_control

from .connect import stack
from .options import Place
from .output import about, heading, money, print_json, say, table, warn

BARS, COLUMNS = "▁▂▃▄▅▆▇█", 26


def show_status(place: Place, as_json: bool) -> int:
    with stack(place) as run:
        outcomes, control, settings = status(run), read_control(run.warden.table), run.warden.settings
    if as_json:
        print_json({"paused": control.paused, "dry_run": settings.dry_run, "resources": list(map(_data, outcomes))})
    elif outcomes:
        columns = ["Name", "Id", ">An hour", "Verdict", "Next", "Type", "Why"]
        table(columns, (_status_row(one, settings.timezone) for one in outcomes), optional=["Why", "Type"])
    else:
        say("Nothing has opted in. `gpu-warden audit` finds candidates, and `gpu-warden enroll` tags them.")
    if not as_json and (control.paused or settings.dry_run):
        say(f"Paused by {control.by}." if control.paused else "This stack is on a dry run.", "yellow")
    for problem in dict.fromkeys(run.problems):
        warn(problem)
    return int(bool(run.problems))


def show_explanation(place: Place, resource: str, as_json: bool) -> None:
    with stack(place) as run:
        why, zone = explain(run, find(run.warden, resource)), run.warden.settings.timezone
    outcome, subject = why.outcome, why.outcome.subject
    if as_json:
        print_json(_explanation_data(why))
        return
    say(f"{subject.label} ({subject.id}, {subject.type}, {money(subject.hourly)} an hour): {outcome.verdict}", "bold")
    say(outcome.reason + (f" Next: {spell_time(outcome.deadline, zone)}." if outcome.deadline else ""))
    for finding in outcome.findings:
        reason = "" if finding.reason in outcome.reason else finding.reason
        say(" ".join(filter(None, (f"Finding: it {finding.headline}.", reason, finding.advice))), "yellow")
    if why.signals:
        heading(f"Evidence: the last {spell_duration(outcome.now - why.signals[0].since)}")
        table(
            ["Signal", "Readings", ">Peak", ">Latest", "Idle below"],
            (_signal_row(one, outcome.now) for one in why.signals),
        )
        say(f"{BARS[0]}{BARS[1]} under the threshold   {BARS[3]}{BARS[5]}{BARS[7]} at or over it   · no reading", "dim")
    heading("What would change it")
    say(why.prospect)
    heading("History")
    for line in [f"{spell_time(one.at, zone)}  {one.event}: {one.reason}" for one in why.history] or [
        "None in 14 days."
    ]:
        say(line)


def sparkline(signal: Signal, now: datetime) -> str:
    """The threshold lies between the second bar and the fourth, whatever the scale of the values."""
    width, peaks = max(5 * MINUTE, (now - signal.since) / COLUMNS), defaultdict[int, float](float)
    for at, value in signal.points:
        column = max(0, (at - signal.since) // width)
        peaks[column] = max(peaks[column], value)
    top = max([*peaks.values(), signal.threshold])

    def bar(value: float) -> str:
        return BARS[value >= signal.threshold / 2] if value < signal.threshold else BARS[3 + round(4 * value / top)]

    return "".join(bar(peaks[n]) if n in peaks else "·" for n in range(-((signal.since - now) // width)))


def _status_row(outcome: Outcome[Any], zone: ZoneInfo) -> list[str]:
    subject, deadline = outcome.subject, spell_time(outcome.deadline, zone) if outcome.deadline else ""
    return [subject.name, subject.id, money(subject.hourly), outcome.verdict, deadline, subject.type, outcome.reason]


def _signal_row(signal: Signal, now: datetime) -> list[str]:
    values = [point.value for point in signal.points]
    figures = [f"{round(value, 2):g}{signal.unit}" for value in (max(values), values[-1])] if values else ["", ""]
    return [signal.name, sparkline(signal, now), *figures, f"{signal.threshold:g}{signal.unit}"]


def _data(outcome: Outcome[Any]) -> dict[str, Any]:
    findings = [{"headline": one.headline, "reason": one.reason, "advice": one.advice} for one in outcome.findings]
    decided = {"verdict": outcome.verdict, "reason": outcome.reason, "deadline": outcome.deadline}
    return about(outcome.subject) | decided | {"findings": findings}


def _explanation_data(why: Explanation) -> dict[str, Any]:
    return _data(why.outcome) | {
        "would_change": why.prospect,
        "signals": [
            {"name": one.name, "unit": one.unit.strip(), "threshold": one.threshold, "points": one.points}
            for one in why.signals
        ],
        "history": [{"at": one.at, "event": one.event, "reason": one.reason} for one in why.history],
    }
