"""`plan`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from gpu_warden.aws.clients import fails_every_call
from gpu_warden.core.formatting import plural
from gpu_warden.core.money.arithmetic import TARGET_PERCENT
from gpu_warden.core.money.cards import CARDS
from gpu_warden.core.plan.purchases import Option, Purchase
from gpu_warden.core.plan.run import KEPT_BY_DOUBLING, Setup, Work
from gpu_warden.core.plan.serving import BATCH_START_HOURS, Serving, Traffic
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.operations.plan import Planner

from .connect import account
from .errors import explained
from .options import Place
from .output import heading, money, number, print_json, say, table
from .plan_input import PlanOptions, read_model, read_traffic, read_work
from .progress import Progress

HIGH_UTILISATION = 0.9


def show_plan(place: Place, typed: PlanOptions, as_json: bool) -> None:
    model = read_model(typed)
    work = read_work(typed)
    traffic = read_traffic(typed)
    try:
        with account(place, Settings()) as aws, Progress("Reading prices"):
            planner = Planner(aws, model, work)
            options = planner.options() if work.gpu_hours else []
            serving = planner.serving(traffic) if traffic else []
    except Exception as error:
        if fails_every_call(error):
            raise Refused(f"{explained(error)} With --demo it needs neither, and uses sample prices.") from None
        raise
    prices = "Prices are samples" if place.demo else f"Prices are today's list prices in {aws.clients.region}"
    assumptions = [f"{prices}, for Linux, without disks or traffic.", *_assumptions(work, options, traffic, typed)]
    assumptions += _sources(work, options, serving)
    caveats = list(dict.fromkeys([*planner.caveats, *_not_offered(options)]))
    if as_json:
        memory = {"state_gb": model.state_gb, "needed_gb": model.needed_gb}
        print_json(memory | _data(work, options, serving) | {"assumptions": assumptions, "caveats": caveats})
        return
    if options:
        say(_advice(options[0]), "bold")
    heading("Memory")
    say(model.arithmetic())
    if options:
        _print_options(work, options)
    if serving:
        _print_serving(serving)
    heading("Assumptions")
    for sentence in (*assumptions, *caveats):
        say(f"- {sentence}")


def _advice(best: Option) -> str:
    cost = f"{best.hours:,.1f} hours and {money(best.dollars, places=0)}"
    return f"The cheapest on demand is {_hosts(best.setup)}: about {cost}, at list price."


def _hosts(setup: Setup) -> str:
    return setup.type if setup.hosts == 1 else f"{setup.hosts} x {setup.type}"


def _print_options(work: Work, options: Sequence[Option]) -> None:
    for (setup, hours), purchases in groupby(options, key=lambda one: (one.setup, one.hours)):
        cards = f"{setup.gpus} {setup.hardware.model} with {setup.gpu_memory_gb:,.0f} GB"
        heading(f"{_hosts(setup)}: {cards}, for {hours:,.1f} hours")
        rows = (
            [one.purchase, money(one.dollars, places=0), f"{one.break_even:.0%}" if one.break_even else "", one.terms]
            for one in purchases
        )
        table(["Purchase", ">Cost", ">Break-even", "Terms"], rows)
    say()
    say("Break-even: it is cheaper than on demand if more than this share of the paid time is useful work.", "dim")
    say("On Spot, work that an interruption loses is not useful. In a block or a plan, idle hours are not.", "dim")
    if raised := _raised(work, options[0]):
        saving = f"{money(raised['saves'], places=0)} and {raised['saves_hours']:,.1f} hours"
        say(f"Raising utilisation from {work.utilisation:.0%} to {raised['utilisation']:.0%} would save {saving}.")


def _raised(work: Work, best: Option) -> dict[str, float] | None:
    """On the cheapest type, on demand."""
    goal = next((one for one in (TARGET_PERCENT / 100, HIGH_UTILISATION, 1) if one > work.utilisation + 0.001), None)
    if not goal:
        return None
    hours = best.hours - best.setup.hours(replace(work, utilisation=goal))
    return {"utilisation": goal, "saves": best.dollars * hours / best.hours, "saves_hours": hours}


def _print_serving(serving: Sequence[Serving]) -> None:
    heading("Serving it on SageMaker, at list price")
    rows = (
        [
            one.mode,
            one.type,
            one.instances,
            number(one.monthly_hours),
            money(one.monthly_dollars, places=0),
            money(one.per_thousand_requests),
        ]
        for one in serving
    )
    table(["How", "Type", ">Instances", ">Hours per month", ">Per month", ">Per 1,000 requests"], rows)


def _assumptions(work: Work, options: Sequence[Option], traffic: Traffic | None, typed: PlanOptions) -> Iterator[str]:
    if options:
        yield f"The run is {work.gpu_hours:,g} GPU-hours of useful work on one {work.reference}."
        yield "The model is spread evenly over all the GPUs. A second host is used only if one is not enough."
        yield "Spot is today's price in the most expensive zone. The plan is a one-year Compute plan, nothing up front."
    if options and work.deadline_hours:
        yield f"It must end within {work.deadline_hours:,.1f} hours, with no time for start-up or interruptions."
    yield f"The GPUs are {work.utilisation:.0%} utilised."
    yield f"Several GPUs together reach {work.scaling_efficiency:.0%} of their combined speed."
    if any(one.setup.hosts > 1 for one in options):
        yield f"Each doubling of the hosts loses another {1 - KEPT_BY_DOUBLING:.0%}, or far more on a slow network."
    if traffic:
        each = f"{traffic.seconds_a_request:g} s of one {work.reference}"
        yield f"{plural(round(traffic.requests_a_day), 'request')} a day come evenly, and each takes {each}."
        yield f"With hours, all come within {typed.hours.strip()}, and the endpoint is of a kind that can reach zero."
        yield f"A batch runs daily at the endpoint's price, and takes {BATCH_START_HOURS * 60:.0f} minutes to start."


def _sources(work: Work, options: Sequence[Option], serving: Sequence[Serving]) -> list[str]:
    shown = {work.reference, *(one.setup.hardware.model for one in options), *(one.card for one in serving)}
    speeds = (f"{name} {card.tflops:,g} ({card.source})" for name, card in CARDS.items() if name in shown)
    return [
        f"Speed follows 16-bit TFLOPS, whatever the precision: {'; '.join(speeds)}.",
        "Real work seldom gains as much from a faster card. Time a short run before you commit.",
    ]


def _not_offered(options: Sequence[Option]) -> Iterator[str]:
    for purchase in Purchase:
        priced = {one.setup.type for one in options if one.purchase is purchase}
        if lacking := [name for name in dict.fromkeys(one.setup.type for one in options) if name not in priced]:
            yield f"No {purchase} offer was found for this run on {', '.join(lacking)}."


def _data(work: Work, options: Sequence[Option], serving: Sequence[Serving]) -> dict[str, Any]:
    return {
        "options": [
            {
                "type": one.setup.type,
                "hosts": one.setup.hosts,
                "gpus": one.setup.gpus,
                "card": one.setup.hardware.model,
                "gpu_memory_gb": one.setup.gpu_memory_gb,
                "purchase": one.purchase,
                "hours": one.hours,
                "dollars": one.dollars,
                "break_even": one.break_even,
                "terms": one.terms,
            }
            for one in options
        ],
        "raised_utilisation": _raised(work, options[0]) if options else None,
        "serving": list(map(asdict, serving)),
    }
