"""The audit's "What to do", for the terminal and for the page."""

from collections.abc import Iterable, Iterator

from gpu_warden.core.money.audit import OPTED_IN, Audit, Line
from gpu_warden.core.tags import written_value
from gpu_warden.core.units import plural, some_of
from gpu_warden.operations.audit.model.causes import Cause, causes_of
from gpu_warden.operations.audit.model.host_remedies import stops_in_words

from ..accounts.targets import Answers
from ..render.columns import money, whole_dollars
from ..render.report import Advice, Part, Section, Sentence

MOST_NAMED = 10
MOST_OWNERS = 2


def parts(audit: Audit, answers: Answers[Audit]) -> Iterator[Part]:
    causes = causes_of(audit.lines)
    yield Section("What to do" if causes else nothing_to_do(audit))
    for cause in causes:
        first = cause.lines[0].resource
        where = "" if cause.is_shared else f" ({first.id}, {_where(cause.lines[0], answers)})"
        yield Sentence(", ".join([f"{cause.subject}{where}: {cause.pattern}", *_amounts(cause)]), "yellow")
        yield f"  {_evidence(cause)}"
        yield f"  {cause.action}"
    yield from not_stopped(audit)


def for_page(audit: Audit, answers: Answers[Audit]) -> list[Advice]:
    return [_advice(cause, answers) for cause in causes_of(audit.lines)]


def nothing_to_do(audit: Audit) -> str:
    has_findings = any(held.findings for held in audit.workloads)
    if audit.storage:
        return (
            f"Only the storage {'and the Kubernetes workloads below have' if has_findings else 'below has'} findings."
        )
    return "Only the Kubernetes workloads below have findings." if has_findings else "There is nothing to change."


def not_stopped(audit: Audit) -> Iterator[str]:
    if ids := [line.resource.id for line in audit.ranked() if line.remedy.pattern == OPTED_IN]:
        yield f"Opted in and idle, but still running: {some_of(ids, MOST_NAMED)}. `gpu-warden explain` says why."


def _advice(cause: Cause, answers: Answers[Audit]) -> Advice:
    resources = [line.resource for line in cause.lines]
    details = [_evidence(cause)]
    title = f"{cause.subject}: {cause.pattern}"
    if cause.is_shared:
        title += f", above all {resources[0].label}" + "".join(f" ({amount})" for amount in _stake(cause.lines[0]))
    else:
        details.append(f"({resources[0].id}, {resources[0].type or 'unknown type'}, {_where(cause.lines[0], answers)})")
    amount, amount_is = cause.cost, "spent a month"
    if cause.saving:
        amount, amount_is = cause.saving, "saving a month"
    elif cause.probably_idle:
        amount, amount_is = cause.probably_idle, "probably idle a month"
    return Advice(
        title=title,
        action=cause.action,
        amount=amount,
        amount_is=amount_is,
        owner=_few(resource.owner for resource in resources),
        team=_few(written_value(resource.tags, "team") for resource in resources),
        details=details,
    )


def _few(names: Iterable[str]) -> str:
    return some_of(list(dict.fromkeys(filter(None, names))), MOST_OWNERS)


def _amounts(cause: Cause) -> Iterator[str]:
    if cause.saving:
        yield f"could save {whole_dollars(cause.saving)} a month"
    if cause.probably_idle:
        yield f"{'and ' if cause.saving else ''}{whole_dollars(cause.probably_idle)} a month in probably idle hours"
    if cause.is_shared and cause.cost and not (cause.saving or cause.probably_idle):
        yield f"at a cost of {whole_dollars(cause.cost)} a month"


def _evidence(cause: Cause) -> str:
    if not cause.is_shared:
        (line,) = cause.lines
        requests = (
            "" if line.per_thousand_requests is None else f" 1,000 requests cost {money(line.per_thousand_requests)}."
        )
        return line.remedy.evidence + requests
    sentences = [f"{some_of([_with_amount(line) for line in cause.lines], MOST_NAMED)}."]
    if stops := [line.stops for line in cause.lines if line.stops and line.remedy.is_by_stops]:
        sentences.append(stops_in_words(sum(each.count for each in stops), sum(each.regretted for each in stops)))
    if covered := sum(bool(line.remedy.committed) for line in cause.lines):
        sentences.append(f"Commitments lower the saving of {plural(covered, 'resource')}.")
    return " ".join(sentences)


def _with_amount(line: Line) -> str:
    facts = ", ".join(filter(None, [line.resource.owner, *_stake(line)]))
    return f"{line.resource.label} ({facts})" if facts else line.resource.label


def _stake(line: Line) -> list[str]:
    amount = line.remedy.monthly or line.probably_idle
    return [whole_dollars(amount)] if amount else []


def _where(line: Line, answers: Answers[Audit]) -> str:
    return ", ".join(filter(None, answers.cells(line.resource))) or line.resource.region
