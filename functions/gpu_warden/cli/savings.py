"""`savings`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

from gpu_warden.core.formatting import format_time
from gpu_warden.core.money.ledger import Credit, Savings
from gpu_warden.engine.run import Run, now
from gpu_warden.operations.savings import savings_between

from .connect import start_of
from .options import Selection
from .output import UNKNOWN, heading, money, number, print_json, say, table
from .targets import Answers, each_stack

WHOLE_DEMO = 15 * 60 + 30


def show_savings(selection: Selection, since: str, by: str | None, as_json: bool) -> int:
    def read(run: Run) -> tuple[Savings, ZoneInfo]:
        zone = run.deployment.settings.timezone
        return savings_between(run.deployment, start_of(since, zone), now()), zone

    with each_stack(selection, read, demo_minute=WHOLE_DEMO) as answers:
        parts = {where: savings for where, (savings, _) in answers.by_location.items()}
        _, zone = next(iter(answers.by_location.values()))
    if as_json:
        targets = [where.data | _totals(one) | {"groups": _groups(one, by)} for where, one in parts.items()]
        total = Savings.together(list(parts.values()))
        print_json(_data(total, by) | {"targets": targets, "unread": answers.failures})
    else:
        print_savings(Answers(parts, is_many=answers.is_many), by, zone)
    return answers.finish()


def print_savings(answers: Answers[Savings], by: str | None, zone: ZoneInfo) -> None:
    total = Savings.together(list(answers.by_location.values()))
    _print_table(answers, by, money_column=">Saved")
    _print_totals(total, zone)
    if words := total.would_be_in_words():
        heading("What watch and dry runs would have saved")
        imagined = {where: one.if_acted_on() for where, one in answers.by_location.items()}
        _print_table(replace(answers, by_location=imagined), by, money_column=">Would have saved")
        say(words)


def _print_table(answers: Answers[Savings], by: str | None, money_column: str) -> None:
    parts = answers.by_location
    rows = [[*answers.cells(where), *row] for where, one in parts.items() for row in _rows(one, by)]
    if answers.is_many and by:
        rows += (
            [*("all" for _ in answers.columns()), *row] for row in _rows(Savings.together(list(parts.values())), by)
        )
    table([*answers.columns(), by or "Resource", ">Hours off", money_column], rows, optional=answers.optional_columns())


def _rows(savings: Savings, by: str | None) -> Iterator[list[str]]:
    for name, part in savings.by(by).items():
        saved = UNKNOWN if part.unpriced_hours == part.hours else money(part.gross)
        yield [name or "(untagged)", number(part.hours, places=1), saved]


def _print_totals(savings: Savings, zone: ZoneInfo) -> None:
    period = f"{format_time(savings.start, zone)} to {format_time(savings.end, zone)}"
    say(
        f"{money(savings.net)} net, {period}: {money(savings.gross)} less {money(savings.own_cost)} for gpu-warden.",
        "bold",
    )
    if savings.unpriced_hours:
        say(f"Another {savings.unpriced_hours:,.1f} hours have no known price, and are left out.")
    say("At list prices. A stop earns credit until the restart, and for 72 hours at most.", "dim")
    say("The cost of gpu-warden includes its snapshots, but not storing and sending copies of local disks.", "dim")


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
        "intervals": list(map(_interval, imagined.credits)),
    }


def _totals(savings: Savings) -> dict[str, Any]:
    return {
        "gross": savings.gross,
        "own_cost": savings.own_cost,
        "net": savings.net,
        "unpriced_hours": savings.unpriced_hours,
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
