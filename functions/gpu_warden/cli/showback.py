"""`showback`: reading each stack, and the terminal's and the browser's view of the result."""

from collections.abc import Iterator
from datetime import date

from gpu_warden.core.formatting import format_location, plural
from gpu_warden.core.money.daily import midnight
from gpu_warden.core.money.showback import Charges, Showback, by_group, date_ranges
from gpu_warden.core.parsing import Unreadable, next_month, parse_month
from gpu_warden.engine.run import Run, now
from gpu_warden.operations.showback import showback_between

from . import showback_data
from .html import write_page
from .options import Formats, Selection
from .output import UNTAGGED, heading, money, number, print_json, say, table, warn
from .savings import WHOLE_DEMO
from .targets import Answers, each_stack, mention_other_targets

FIGURES = ["GPU-hours", "Idle GPU-hours", "Unmeasured GPU-hours", "List cost", "Effective cost", "Avoided"]
LEFT_OUT = (
    "Days are in UTC. Only instance time counts: no disks, traffic, tax, warm pools, transform jobs, or unused "
    "reservations and commitments. Batch jobs count as the hosts that they ran on. So do pods, unless their "
    "cluster is in the settings: then each workload has its share of a node, and the node has the rest."
)


def show_showback(selection: Selection, month: str | None, by: str | None, formats: Formats) -> int:
    def read(run: Run) -> tuple[date, Showback]:
        first = _month(month)
        return first, showback_between(run.deployment, midnight(first), midnight(next_month(first)), by)

    by = by.strip().lower() if by else None
    with each_stack(selection, read, demo_minute=WHOLE_DEMO) as read_from:
        first, _ = next(iter(read_from.by_location.values()))
        answers = read_from.map(lambda answer: answer[1])
    gaps = [answers.about(where, gap) for where, one in answers.by_location.items() for gap in one.gaps]
    warnings = [*_missing(answers), *_unknown_tag(answers, by)]
    if formats.html:
        context = {"warnings": [*warnings, *answers.failures, *gaps], "simulated": selection.demo}
        write_page(formats.html, "showback", _page(answers, first, by) | context)
    if formats.as_json:
        print_json(showback_data.as_json(answers, first, by, notes=[*warnings, *_notes(answers)], gaps=gaps))
    elif formats.as_csv:
        showback_data.print_as_csv(answers, by)
        for sentence in warnings:
            warn(sentence)
    elif not formats.html:
        _print(answers, first, by, warnings)
        mention_other_targets(selection, answers)
    return answers.finish(gaps)


def _month(text: str | None) -> date:
    today = now().date()
    try:
        first = parse_month("this" if text is None else text, today)
        if first > today:
            raise Unreadable("that month has not begun")
    except Unreadable as cause:
        raise Unreadable(f'--month "{text}" is not valid: {cause}. For example: --month {today:%Y-%m}') from None
    return first


def _print(answers: Answers[Showback], month: date, by: str | None, warnings: list[str]) -> None:
    say(_headline(answers, month), "bold")
    for sentence in warnings:
        say(sentence, "yellow")
    if any(one.charges for one in answers.by_location.values()):
        heading(f"By {by or 'resource'}")
        names = [by] if by else ["Resource", "Owner", "Team"]
        table(
            [*answers.columns(), *names, *(f">{name}" for name in FIGURES)],
            _group_rows(answers) if by else _resource_rows(answers, with_id=False),
            optional=[*answers.optional_columns(), ">Unmeasured GPU-hours", *names[1:]],
        )
    for note in _notes(answers):
        say(note, "dim")


def _page(answers: Answers[Showback], month: date, by: str | None) -> dict[str, object]:
    return {
        "month": month,
        "headline": _headline(answers, month),
        "covers": [format_location(where.name, where.account, where.region) for where in answers.by_location],
        "total": showback_data.total_of(answers),
        "avoided": _avoided(showback_data.total_of(answers)),
        "places": answers.columns(),
        "by": by,
        "figures": FIGURES,
        "groups": _group_rows(answers),
        "resources": _resource_rows(answers, with_id=True),
        "notes": _notes(answers),
    }


def _headline(answers: Answers[Showback], month: date) -> str:
    total = showback_data.total_of(answers)
    if all(one.start == one.end for one in answers.by_location.values()):
        return f"{month:%B %Y}: the usage record has none of it."
    end = max(one.end for one in answers.by_location.values())
    so_far = f", up to {end:%d %B %H:%M} UTC" if end < midnight(next_month(month)) else ""
    hours = f"{total.gpu_hours:,.0f} GPU-hours, of which {total.idle_gpu_hours:,.0f} were idle"
    return f"{month:%B %Y}{so_far}: {money(total.known_effective_cost)} ({total.basis}) for {hours}."


def _missing(answers: Answers[Showback]) -> Iterator[str]:
    for where, one in answers.by_location.items():
        if one.missing_days:
            days = f"{plural(len(one.missing_days), 'day')}, {', '.join(date_ranges(one.missing_days))}"
            yield answers.about(where, f"Missing: {days}. The usage record had not begun.")
        if one.began:
            began = f"The record began on {one.began:%Y-%m-%d at %H:%M} UTC."
            yield answers.about(where, f"{began} That day may lack what had ended before.")
        for (start, end), meters in one.breaks.items():
            when = f"from about {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"
            effect = (
                "Anything that both started and ended in that time is missing, and the rest may count as unchanged."
            )
            yield answers.about(where, f"The stack did not read any {' or '.join(meters)} {when}. {effect}")


def _unknown_tag(answers: Answers[Showback], by: str | None) -> Iterator[str]:
    if by and showback_data.groups_of(answers).keys() == {""}:
        yield f'No resource has the tag "{by}". Check its spelling, and give only one key.'


def _notes(answers: Answers[Showback]) -> Iterator[str]:
    total = showback_data.total_of(answers)
    if total.unpriced_hours:
        yield f"{total.unpriced_hours:,.1f} instance-hours have no known list price, and add nothing to the list cost."
    if total.unmeasured_gpu_hours:
        yield f"{total.unmeasured_gpu_hours:,.0f} GPU-hours have no readings, so they are neither idle nor busy."
    yield "On a busy host, an idle GPU counts as idle only if the host sends metrics for each GPU."
    for where, one in answers.by_location.items():
        if not one.has_bills:
            advice = "To include commitments and discounts, set digest.cost_explorer = true."
            why = "Cost Explorer has given no bill for these days." if one.reads_bills else advice
            yield answers.about(where, f"All costs are list prices. {why}")
    if any(one.has_bills for one in answers.by_location.values()):
        yield "Effective cost is amortised, after discounts. The last two days stay at list price until AWS has them."
        yield "Avoided cost is a range, since a stop saves nothing while the commitment that it frees goes unused."
    yield "Avoided cost is what gpu-warden's stops and scaling saved. Its own cost is not subtracted."
    yield LEFT_OUT


def _group_rows(answers: Answers[Showback]) -> Iterator[list[str]]:
    for where, one in answers.by_location.items():
        for name, charges in by_group(one.charges.items()).items():
            yield [*answers.cells(where), name or UNTAGGED, *_figures(charges)]
    if answers.is_many:
        for name, charges in showback_data.groups_of(answers).items():
            yield [*("all" for _ in answers.columns()), name or UNTAGGED, *_figures(charges)]


def _resource_rows(answers: Answers[Showback], *, with_id: bool) -> Iterator[list[str]]:
    for where, one in answers.by_location.items():
        for charged, charges in showback_data.most_expensive_first(one):
            name = charged.name or charged.id
            names = [name if name in charged.id else f"{name} {charged.id}", charged.type] if with_id else [name]
            yield [*answers.cells(where), *names, charged.owner, charged.team, *_figures(charges)]


def _figures(charges: Charges) -> list[str]:
    return [
        number(charges.gpu_hours, places=1),
        number(charges.idle_gpu_hours, places=1),
        number(charges.unmeasured_gpu_hours, places=1),
        money(charges.known_list_cost),
        money(charges.known_effective_cost),
        _avoided(charges),
    ]


def _avoided(charges: Charges) -> str:
    return " to ".join(dict.fromkeys([money(charges.avoided_low), money(charges.avoided_high)]))
