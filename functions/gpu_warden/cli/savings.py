"""`savings`."""

from typing import Any
from zoneinfo import ZoneInfo

from gpu_warden.core.formatting import format_time
from gpu_warden.core.money.ledger import Savings
from gpu_warden.engine.run import now
from gpu_warden.operations.savings import savings_between

from .connect import stack, start_of
from .options import Place
from .output import UNKNOWN, money, number, print_json, say, table

WHOLE_DEMO = 15 * 60 + 30


def show_savings(place: Place, since: str, by: str | None, as_json: bool) -> None:
    with stack(place, WHOLE_DEMO) as run:
        zone = run.deployment.settings.timezone
        savings = savings_between(run.deployment, start_of(since, zone), now())
    if as_json:
        print_json(_data(savings, by))
    else:
        print_savings(savings, by, zone)


def print_savings(savings: Savings, by: str | None, zone: ZoneInfo) -> None:
    table(
        [by or "Resource", ">Hours off", ">Saved"],
        (
            (
                name or "(untagged)",
                number(part.hours, places=1),
                UNKNOWN if part.unpriced_hours == part.hours else money(part.gross),
            )
            for name, part in savings.by(by).items()
        ),
    )
    period = f"{format_time(savings.start, zone)} to {format_time(savings.end, zone)}"
    say(
        f"{money(savings.net)} net, {period}: {money(savings.gross)} less {money(savings.own_cost)} for gpu-warden.",
        "bold",
    )
    if savings.unpriced_hours:
        say(f"Another {savings.unpriced_hours:,.1f} hours have no known price, and are left out.")
    say("At list prices. A stop earns credit until the restart, and for 72 hours at most.", "dim")


def _data(savings: Savings, by: str | None) -> dict[str, Any]:
    groups = [
        {"name": name, "hours": part.hours, "dollars": part.gross, "unpriced_hours": part.unpriced_hours}
        for name, part in savings.by(by).items()
    ]
    intervals = [
        {"id": one.resource.id, "start": one.start, "end": one.end, "hourly": one.hourly, "dollars": one.dollars}
        for one in savings.credits
    ]
    return {
        "start": savings.start,
        "end": savings.end,
        "gross": savings.gross,
        "own_cost": savings.own_cost,
        "net": savings.net,
        "unpriced_hours": savings.unpriced_hours,
        "groups": groups,
        "intervals": intervals,
    }
