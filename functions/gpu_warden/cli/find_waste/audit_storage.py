"""The audit's storage, in each format. It is in none of the GPU totals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpu_warden.core.money.audit import Audit, Line
from gpu_warden.core.money.commitments import LIST_PRICE
from gpu_warden.core.money.storage import Amount, StorageLine, cost_of, saving_of
from gpu_warden.core.units import plural

from ..accounts.targets import Answers
from ..render.columns import OWNER_AND_TEAM, PLACE, UNKNOWN, money, number, whole_dollars
from ..render.report import Column, Part, Section, Sentence, fields, within

MOST_PRINTED = 5  # of each pattern
MOST_ON_A_PAGE = 25
MOST_ROWS = 200
NOTE = (
    "Estimates for a month at list prices, in none of the GPU totals. The audit changes nothing. "
    "No command loses data, except those that are behind a #."
)


class Entry(NamedTuple):
    summary: str
    to_copy: Sequence[str]


class Group(NamedTuple):
    """All that have the same pattern and the same remedy."""

    title: str
    action: str
    entries: Sequence[Entry]
    rest: str


def _rounded(dollars: float | None) -> str:
    """Only what is under a dollar keeps its cents."""
    return money(dollars) if dollars and dollars < 1 else whole_dollars(dollars)


def _figure(dollars: float | None, is_upper_bound: bool) -> str:
    return f"up to {_rounded(dollars)}" if is_upper_bound and dollars is not None else _rounded(dollars)


def _cost(line: StorageLine) -> str:
    return _figure(line.cost, line.cost_is_upper_bound)


def _saving(line: StorageLine) -> str:
    return _figure(line.saving, line.saving_is_upper_bound)


_FIGURES: list[Column[StorageLine]] = [
    Column("gigabytes", "GB", number),
    Column("monthly_cost", "Per month", money, lambda line: line.cost, text=_cost, lead=3),
    Column("monthly_saving", "Would save", money, lambda line: line.saving, text=_saving, lead=4),
    *fields("cost_is_upper_bound", "saving_is_upper_bound"),
    Column("basis", value=lambda line: LIST_PRICE),
    *fields("command", "delete_command", "rule"),
]
_ABOUT: list[Column[StorageLine]] = [
    Column("id", "Id", after="pattern").within("resource"),
    Column("name", "Storage", text=lambda resource: resource.label, lead=1).within("resource"),
    *OWNER_AND_TEAM,
    *within("resource", fields("kind", "type", "owner")),
    *PLACE,
    Column("pattern", "Pattern"),
    Column("evidence"),
    Column("remedy", value=lambda line: line.action),
]


def ranked(audit: Audit) -> list[StorageLine]:
    return sorted(audit.storage, key=lambda line: (-(line.saving or 0), -(line.cost or 0), line.resource.id))


def table(audit: Audit, answers: Answers[Any]) -> Section:
    rest = _rest(len(audit.storage) - MOST_ROWS)
    columns = [*answers.columns("resource"), *_ABOUT, *_FIGURES]
    return Section("Storage, in one table", columns, ranked(audit), note=rest, most=MOST_ROWS)


def totals(audit: Audit) -> dict[str, object]:
    cost, saving = cost_of(audit.storage), saving_of(audit.storage)
    return {
        "basis": LIST_PRICE,
        "monthly_cost": cost.estimate,
        "further_monthly_cost_at_most": cost.upper_bound,
        "monthly_saving": saving.estimate,
        "further_monthly_saving_at_most": saving.upper_bound,
        "unpriced": sum(line.cost is None for line in audit.storage),
    }


def added_to(sheet: Section, audit: Audit) -> Section:
    """Storage has its figures in columns of its own, so that a sum over a column of GPU figures leaves it out."""
    if not audit.storage:
        return sheet
    *of_lines, tag = sheet.for_programs()
    about = {column.key: column for column in _ABOUT}
    columns = [_by_sort(column.key, column, about.get(column.key)) for column in of_lines]
    figures = [_by_sort(f"storage_{column.key}", None, column) for column in _FIGURES]
    return replace(sheet, columns=[*columns, tag, *figures], rows=[*sheet.rows, *ranked(audit)])


def _by_sort(key: str, of_lines: Column[Line] | None, of_storage: Column[StorageLine] | None) -> Column[Any]:
    def value(row: Any) -> object:
        column = of_storage if isinstance(row, StorageLine) else of_lines
        return column and column.read(row)

    return Column(key, value=value)


def headline(audit: Audit) -> Iterator[str]:
    if audit.storage:
        subject = "Apart from that, storage" if audit.lines else "Storage"
        yield f"{subject} could save {_in_words(saving_of(audit.storage))} at list prices."


def parts(audit: Audit, answers: Answers[Any]) -> Iterator[Part]:
    if audit.storage:
        yield Section("Storage", note=NOTE)
    for group in groups(audit, answers, MOST_PRINTED):
        yield Sentence(group.title, "yellow")
        yield f"  {group.action}"
        for entry in group.entries:
            yield f"  - {entry.summary}"
            yield from (f"      {words}" for words in entry.to_copy)
        if group.rest:
            yield f"  {group.rest}"


def groups(audit: Audit, answers: Answers[Any], most: int) -> Iterator[Group]:
    alike = defaultdict(list)
    for line in ranked(audit):
        alike[line.pattern, line.action].append(line)
    for (pattern, action), lines in alike.items():
        unpriced = sum(line.cost is None for line in lines)
        left_out = f", without {unpriced:,} with no price" if 0 < unpriced < len(lines) else ""
        amounts = f"cost {_in_words(cost_of(lines))}; could save {_in_words(saving_of(lines))}{left_out}"
        title = f"{plural(len(lines), 'resource')}, {pattern}: {amounts}"
        yield Group(title, action, [_entry(line, answers) for line in lines[:most]], _rest(len(lines) - most))


def _entry(line: StorageLine, answers: Answers[Any]) -> Entry:
    resource = line.resource
    size = "size unknown" if line.gigabytes is None else number(line.gigabytes, " GB")
    facts = [resource.name and resource.id, resource.type, size, resource.owner, *answers.cells(resource)]
    amounts = f"cost {_cost(line)}, saving {_saving(line)}"
    summary = f"{resource.label} ({', '.join(filter(None, facts))}): {amounts}. {line.evidence}"
    return Entry(summary, list(filter(None, (line.command, line.rule, line.delete_command))))


def _in_words(amount: Amount) -> str:
    estimate, bound = amount
    if estimate and bound:
        return f"about {_rounded(estimate)} a month and up to {_rounded(bound)} more"
    if bound:
        return f"up to {_rounded(bound)} a month"
    return f"about {_rounded(estimate)} a month" if estimate or None not in amount else f"an {UNKNOWN} amount"


def _rest(count: int) -> str:
    return f"--json and --csv list {plural(count, 'other')}." if count > 0 else ""
