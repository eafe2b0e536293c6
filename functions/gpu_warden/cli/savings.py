"""`savings`."""

from collections.abc import Iterator
from typing import Any
from zoneinfo import ZoneInfo

from gpu_warden.core.formatting import format_time, iso
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.money.ledger import Credit, Savings, describe_freed
from gpu_warden.engine.run import Run, now
from gpu_warden.operations.savings import savings_between

from .destinations import Location
from .options import Formats, Selection
from .output import UNKNOWN, UNTAGGED, heading, money, number, print_csv, print_json, say, table
from .targets import Answers, each_stack
from .times import end_of, start_of

WHOLE_DEMO = 15 * 60 + 30
CSV_COLUMNS = ["account", "region", "start", "end", "item", "name", "hours", "unpriced_hours", "dollars", "basis"]


def show_savings(selection: Selection, since: str, until: str | None, by: str | None, formats: Formats) -> int:
    def read(run: Run) -> tuple[Savings, ZoneInfo]:
        zone = run.deployment.settings.timezone
        start = start_of(since, zone)
        return savings_between(run.deployment, start, end_of(until, start, zone)), zone

    with each_stack(selection, read, demo_minute=WHOLE_DEMO) as read_from:
        answers = read_from.map(lambda answer: answer[0])
        _, zone = next(iter(read_from.by_location.values()))
        parts = answers.by_location
        if formats.as_json:
            targets = [where.data | _totals(one) | {"groups": _groups(one, by)} for where, one in parts.items()]
            total = Savings.combined(list(parts.values()))
            print_json(_data(total, by) | {"targets": targets, "unread": answers.failures})
        elif formats.as_csv:
            print_csv(CSV_COLUMNS, (row for where, one in parts.items() for row in _csv_rows(where, one, by)))
        else:
            print_savings(answers, by, zone)
    return answers.finish()


def _csv_rows(where: Location, savings: Savings, by: str | None) -> Iterator[list[object]]:
    """Their dollars add up to the net saving."""
    period = [where.account, where.region, iso(savings.start), iso(savings.end)]
    for name, part in savings.by(by).items():
        saved = None if part.unpriced_hours == part.hours else part.gross
        yield [*period, "saved", name, part.hours, part.unpriced_hours, saved, LIST_PRICE]
    yield [*period, "own cost", "gpu-warden", 0, 0, -savings.own_cost, LIST_PRICE]


def print_savings(answers: Answers[Savings], by: str | None, zone: ZoneInfo) -> None:
    total = Savings.combined(list(answers.by_location.values()))
    _print_table(answers, by, money_column=">Saved")
    _print_totals(total, zone)
    if words := total.would_be_in_words():
        heading("What it would have saved on watched resources and in dry runs")
        _print_table(answers.map(Savings.if_acted_on), by, money_column=">Would have saved")
        say(words)


def _print_table(answers: Answers[Savings], by: str | None, money_column: str) -> None:
    parts = answers.by_location
    rows = [[*answers.cells(where), *row] for where, one in parts.items() for row in _rows(one, by)]
    if answers.is_many and by:
        rows += (
            [*("all" for _ in answers.columns()), *row] for row in _rows(Savings.combined(list(parts.values())), by)
        )
    if rows:
        columns = [*answers.columns(), by or "Resource", ">Instance-hours off", money_column]
        table(columns, rows, optional=answers.optional_columns())


def _rows(savings: Savings, by: str | None) -> Iterator[list[str]]:
    for name, part in savings.by(by).items():
        saved = UNKNOWN if part.unpriced_hours == part.hours else money(part.gross)
        yield [name or UNTAGGED, number(part.hours, places=1), saved]


def _print_totals(savings: Savings, zone: ZoneInfo) -> None:
    period = " to ".join(format_time(moment, zone, now=now()) for moment in (savings.start, savings.end))
    own = money(savings.own_cost)
    say(f"{money(savings.net)} net saving: {money(savings.gross)} minus {own} for gpu-warden itself.", "bold")
    say(f"From {period}, at list prices.")
    if savings.unpriced_hours:
        say(f"Another {savings.unpriced_hours:,.1f} hours have no known price, and are left out.")
    if savings.freed:
        say(describe_freed(savings.freed_gpu_hours))
    if savings.at_least is not None:
        least = money(savings.at_least - savings.own_cost)
        say(f"With commitments and discounts, the bill fell by at least {least}, net.")
    else:
        say("If a Savings Plan or a reservation covers these hours, you saved less.", "dim")
    say("A stop counts until the next start, and for 72 hours at most.", "dim")
    say("gpu-warden's own cost includes its snapshots and its copies of local disks.", "dim")


def _data(savings: Savings, by: str | None) -> dict[str, Any]:
    return {
        "start": savings.start,
        "end": savings.end,
        **_totals(savings),
        "groups": _groups(savings, by),
        "intervals": list(map(_interval, savings.credits)),
        "would_be": would_be_data(savings) | {"groups": _groups(savings.if_acted_on(), by)},
    }


def would_be_data(savings: Savings) -> dict[str, Any]:
    imagined = savings.if_acted_on()
    return {
        "stops": len(savings.would_be.stops),
        "hours": imagined.hours,
        "dollars": imagined.gross,
        "unpriced_hours": imagined.unpriced_hours,
        "freed_gpu_hours": imagined.freed_gpu_hours,
        "intervals": list(map(_interval, imagined.credits)),
    }


def _totals(savings: Savings) -> dict[str, Any]:
    return {
        "gross": savings.gross,
        "gross_at_least": savings.at_least,
        "basis": LIST_PRICE,
        "own_cost": savings.own_cost,
        "net": savings.net,
        "unpriced_hours": savings.unpriced_hours,
        "freed_gpu_hours": savings.freed_gpu_hours,
    }


def _groups(savings: Savings, by: str | None) -> list[dict[str, Any]]:
    return [
        {"name": name, "hours": part.hours, "dollars": part.gross, "unpriced_hours": part.unpriced_hours}
        for name, part in savings.by(by).items()
    ]


def _interval(credit: Credit) -> dict[str, Any]:
    return {
        "id": credit.resource.id,
        "start": credit.start,
        "end": credit.end,
        "hourly": credit.hourly,
        "dollars": credit.dollars,
        "account": credit.resource.account,
        "region": credit.resource.region,
    }
