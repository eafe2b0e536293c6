"""`status` lists each resource that opted in, with its verdict."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from gpu_warden.clock import now
from gpu_warden.core.control import EVERYTHING, Control, describe_switch
from gpu_warden.core.decision import Decision
from gpu_warden.core.resource import by_price
from gpu_warden.engine.run import Run
from gpu_warden.operations.status.overview import status, status_gaps

from ..accounts.destinations import LOCATION, Location
from ..accounts.targets import Answers, each_stack, other_targets
from ..input.options import Formats, Selection
from ..render import render
from ..render.columns import FINDING, money
from ..render.report import Column, Part, Report, Section, Sentence, records, within


class StackStatus(NamedTuple):
    decisions: list[Decision[Any]]
    pauses: dict[str, Control]
    zone: ZoneInfo
    dry_run: bool
    problems: list[str]


class _Row(NamedTuple):
    where: Location
    decision: Decision[Any]


DECISION: list[Column[Decision[Any]]] = [
    Column("id", "Id", after="name", drop=4).within("resource"),
    Column("name", "Name", text=lambda resource: resource.label).within("resource"),
    Column("type", "Type", after="deadline", drop=3).within("resource"),
    Column("hourly", "Per hour", money).within("resource"),
    Column("owner").within("resource"),
    Column("verdict", "Verdict", text=lambda decision: decision.summary),
    Column("reason", "Why", after="type", drop=2),
    Column("deadline", "Next", text=lambda decision: decision.what_is_next),
    Column("findings", value=lambda decision: records(FINDING, decision.findings)),
]


def show_status(selection: Selection, as_json: bool) -> int:
    with each_stack(selection, _read) as answers:
        stacks = answers.by_location.items()
    rows = [_Row(where, decision) for where, stack in stacks for decision in stack.decisions]
    rows.sort(key=lambda row: by_price(row.decision.resource))
    columns = [*answers.columns("where", drop=1), *within("decision", DECISION), *within("where", LOCATION)]
    resources = Section("", columns, rows)
    problems = [answers.about(where, problem) for where, stack in stacks for problem in stack.problems]
    parts = _parts(selection, answers, resources, is_whole=not (problems or answers.failures))
    render(Report(parts, _data(answers, resources, problems)), Formats(as_json))
    return answers.finish(problems)


def _parts(selection: Selection, answers: Answers[StackStatus], resources: Section, is_whole: bool) -> Iterator[Part]:
    for where, stack in answers.by_location.items():
        for scope, pause in stack.pauses.items():
            yield Sentence(answers.about(where, describe_switch(scope, pause, stack.zone, now())), "yellow")
        if stack.dry_run:
            yield Sentence(answers.about(where, "This stack is on a dry run."), "yellow")
    yield resources
    if is_whole and not resources.rows:
        yield "Nothing has opted in. `gpu-warden audit` finds candidates, and `gpu-warden enroll` tags them."
    yield from other_targets(selection, answers)


def _read(run: Run) -> StackStatus:
    settings = run.deployment.settings
    return StackStatus(status(run), run.control.pauses(now()), settings.timezone, settings.dry_run, status_gaps(run))


def _data(answers: Answers[StackStatus], resources: Section, problems: list[str]) -> dict[str, Any]:
    stacks = answers.by_location.values()
    return {
        "paused": all(EVERYTHING in stack.pauses for stack in stacks),
        "dry_run": all(stack.dry_run for stack in stacks),
        "resources": resources,
        "targets": [where.data | _switches(stack) for where, stack in answers.by_location.items()],
        "unread": [*answers.failures, *problems],
    }


def _switches(stack: StackStatus) -> dict[str, Any]:
    pauses = [
        {"only": f"{scope}s" if scope else None, "by": pause.by, "since": pause.at, "until": pause.until}
        for scope, pause in stack.pauses.items()
    ]
    return {"paused": EVERYTHING in stack.pauses, "pauses": pauses, "dry_run": stack.dry_run}
