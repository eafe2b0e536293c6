"""`explain` shows one resource's verdict, its evidence, its settings and its history."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from gpu_warden.core.facts.signals import Signal
from gpu_warden.core.units import MINUTE, dollars, format_duration, format_location
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds import review_of
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.operations.savings import after_commitments
from gpu_warden.operations.status.model import Setting
from gpu_warden.operations.status.overview import Explanation, explain

from ..accounts.targets import find_by_name
from ..input.options import Formats, Selection
from ..render import render
from ..render.report import Column, Part, Report, Section, Sentence, fields, record, records
from .savings import would_be_data
from .status import DECISION

BARS = "▁▂▃▄▅▆▇█"
COLUMNS = 26
_LEGEND = f"{BARS[0]}{BARS[1]} under the threshold   {BARS[3]}{BARS[5]}{BARS[7]} at or over it   · no reading"
_SETTINGS: list[Column[Setting]] = [Column("name", "Setting"), Column("value", "Value"), Column("source", "From")]


def show_explanation(selection: Selection, name: str, as_json: bool) -> int:
    with find_by_name(selection, name) as answers:
        ((location, (run, resource)),) = answers.by_location.items()
        why = explain(run, resource)
        if why.savings.would_be.credits:
            why = replace(why, savings=after_commitments(run.deployment, why.savings))
    where = format_location(location.name, location.account, location.region)
    parts = _parts(why, where if answers.is_many else "")
    render(Report(parts, _data(why) | location.data), Formats(as_json))
    return answers.finish()


def _parts(why: Explanation, where: str) -> Iterator[Part]:
    if where:
        yield Sentence(where, "dim")
    yield from _verdict(why)
    yield _signals(why)
    yield Section("Settings", _SETTINGS, why.settings)
    name = why.decision.policy.named.name
    yield f'It matches the policy "{name}".' if name else "No policy matches it."
    yield Section("What happens next, and how to change it")
    yield why.decision.next_steps()
    yield from _past(why)


def _verdict(why: Explanation) -> Iterator[Part]:
    decision = why.decision
    resource = decision.resource
    was_priced = resource.hourly is not None or decision.verdict is not Verdict.NOT_OPTED_IN
    price = dollars(resource.hourly, " an hour") if was_priced and not review_of(resource.id) else ""
    facts = ", ".join(filter(None, (resource.id, resource.type, price)))
    yield Sentence(f"{resource.label} ({facts}): {decision.summary}", "bold")
    yield f"{decision.reason} Next: {decision.what_is_next}." if decision.deadline else decision.reason
    for finding in decision.findings:
        reason = "" if finding.reason in decision.reason else finding.reason  # it is not said twice
        said = " ".join(filter(None, (f"Finding: it {finding.headline}.", reason, finding.advice)))
        yield from (Sentence(line, "yellow") for line in said.splitlines())  # a line can end in a command


def _past(why: Explanation) -> Iterator[Part]:
    decision = why.decision
    if why.copies:
        yield Section("Copies of its local disk")
    for copy in why.copies:
        kept = "waits to be put back"
        if copy.done_at:
            kept = f"kept until {decision.when(copy.done_at + decision.policy.keep_saved)}"
        yield f"{decision.when(copy.made)}  {format_bytes(copy.size)}, {kept}: {copy.address}"
    yield Section("History")
    for entry in why.history:
        yield f"{decision.when(entry.at)}  {entry.event}: {entry.reason}"
    if not why.history:
        yield "None in 14 days."
    if words := why.savings.would_be_in_words():
        yield Sentence(f"In the last 14 days, {words}", "bold")


def _signals(why: Explanation) -> Section:
    signals = why.readings.signals
    until = why.readings.until
    since = min((signal.series.since for signal in signals), default=until)
    span = format_duration(until - since)
    when = f"the last {span}"
    if until < why.decision.now:
        event = f"{why.readings.event} at " if why.readings.event else ""
        when = f"the {span} before {event}{why.decision.when(until)}"
    readings = partial(_sparkline, since=since, now=until)
    columns: list[Column[Signal]] = [
        Column("name", "Signal"),
        Column("unit", value=lambda signal: signal.unit.strip()),
        Column("threshold"),
        Column("points", "Readings", value=lambda signal: signal.series.points, text=readings),
        _reading("Peak", max),
        _reading("Latest", lambda values: values[-1], drop=1),
        Column("", "Idle below", value=lambda signal: f"{signal.threshold:g}{signal.unit}"),
    ]
    return Section(f"Evidence: {when}", columns, signals, note=_LEGEND)


def _sparkline(signal: Signal, since: datetime, now: datetime) -> str:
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


def _reading(heading: str, choose: Callable[[list[float]], float], drop: int = 0) -> Column[Signal]:
    def value(signal: Signal) -> float | None:
        return round(choose([point.value for point in signal.series.points]), 2) if signal.series.points else None

    def text(signal: Signal) -> str:
        return f"{value(signal):g}{signal.unit}" if signal.series.points else ""

    return Column("", heading, str, value, text=text, drop=drop)


def _data(why: Explanation) -> dict[str, Any]:
    return record(DECISION, why.decision) | {
        "would_change": why.decision.next_steps(),
        "signals": _signals(why),
        "signals_until": why.readings.until,
        "policy": why.decision.policy.named.name or None,
        "settings": records(_SETTINGS, why.settings),
        "history": records(fields("at", "event", "reason", "evidence"), why.history),
        "copies": [
            {"address": copy.address, "bytes": copy.size, "made": copy.made, "is_waiting": not copy.done_at}
            for copy in why.copies
        ],
        "would_be": would_be_data(why.savings),
    }
