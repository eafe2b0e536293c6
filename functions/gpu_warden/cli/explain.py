"""`explain`."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from gpu_warden.core.formatting import dollars, format_duration, format_location
from gpu_warden.core.signals import Signal
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.operations.overview import Explanation, explain

from .options import Selection
from .output import heading, print_json, say, table
from .savings import would_be_data
from .status import decision_data
from .targets import the_one_called

BARS = "▁▂▃▄▅▆▇█"
COLUMNS = 26


def show_explanation(selection: Selection, name: str, as_json: bool) -> int:
    with the_one_called(selection, name) as answers:
        ((location, (run, resource)),) = answers.by_location.items()
        why = explain(run, resource)
    if as_json:
        print_json(_explanation_data(why) | location.data)
    else:
        if answers.is_many:
            say(format_location(location.name, location.account, location.region), "dim")
        _print(why)
    return answers.finish()


def _print(why: Explanation) -> None:
    decision = why.decision
    resource = decision.resource
    was_priced = resource.hourly is not None or decision.verdict is not Verdict.NOT_OPTED_IN
    price = f", {dollars(resource.hourly, ' an hour')}" if was_priced else ""
    say(f"{resource.label} ({resource.id}, {resource.type}{price}): {decision.summary}", "bold")
    say(decision.reason + (f" Next: {decision.what_is_next}." if decision.deadline else ""))
    for finding in decision.findings:
        reason = "" if finding.reason in decision.reason else finding.reason
        say(" ".join(filter(None, (f"Finding: it {finding.headline}.", reason, finding.advice))), "yellow")
    if why.readings.signals:
        _print_signals(why)
    if why.settings:
        heading("Settings")
        table(["Setting", "Value", "From"], why.settings)
    name = decision.policy.named.name
    say(f'It matches the policy "{name}".' if name else "No policy matches it.")
    heading("What happens next, and how to change it")
    say(why.decision.next_steps())
    if why.copies:
        heading("Copies of its local disk")
    for copy in why.copies:
        kept = "waits to be put back"
        if copy.done_at:
            kept = f"kept until {decision.when(copy.done_at + decision.policy.keep_saved)}"
        say(f"{decision.when(copy.made)}  {format_bytes(copy.size)}, {kept}: {copy.address}")
    heading("History")
    for entry in why.history:
        say(f"{decision.when(entry.at)}  {entry.event}: {entry.reason}")
    if not why.history:
        say("None in 14 days.")
    if words := why.savings.would_be_in_words():
        say(f"In the last 14 days, {words}", "bold")


def _print_signals(why: Explanation) -> None:
    since = min(signal.series.since for signal in why.readings.signals)
    until = why.readings.until
    span = format_duration(until - since)
    when = f"the last {span}"
    if until < why.decision.now:
        event = f"{why.readings.event} at " if why.readings.event else ""
        when = f"the {span} before {event}{why.decision.when(until)}"
    heading(f"Evidence: {when}")
    rows = (_signal_row(one, since, until) for one in why.readings.signals)
    table(["Signal", "Readings", ">Peak", ">Latest", "Idle below"], rows, optional=[">Latest"])
    say(f"{BARS[0]}{BARS[1]} under the threshold   {BARS[3]}{BARS[5]}{BARS[7]} at or over it   · no reading", "dim")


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


def _signal_row(signal: Signal, since: datetime, now: datetime) -> list[str]:
    values = [point.value for point in signal.series.points]
    figures = [f"{round(value, 2):g}{signal.unit}" for value in (max(values), values[-1])] if values else ["", ""]
    return [signal.name, sparkline(signal, since, now), *figures, f"{signal.threshold:g}{signal.unit}"]


def _explanation_data(why: Explanation) -> dict[str, Any]:
    return decision_data(why.decision) | {
        "would_change": why.decision.next_steps(),
        "signals": [
            {"name": one.name, "unit": one.unit.strip(), "threshold": one.threshold, "points": one.series.points}
            for one in why.readings.signals
        ],
        "signals_until": why.readings.until,
        "policy": why.decision.policy.named.name or None,
        "settings": [one._asdict() for one in why.settings],
        "history": [
            {"at": one.at, "event": one.event, "reason": one.reason, "evidence": one.evidence} for one in why.history
        ],
        "copies": [
            {"address": one.address, "bytes": one.size, "made": one.made, "is_waiting": not one.done_at}
            for one in why.copies
        ],
        "would_be": would_be_data(why.savings),
    }
