"""`status`."""

from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from gpu_warden.core.control import EVERYTHING, Control, describe_switch
from gpu_warden.core.decision import Decision
from gpu_warden.core.resource import by_price
from gpu_warden.engine.run import Run, now
from gpu_warden.operations.overview import status, status_gaps

from .destinations import Location
from .options import Selection
from .output import about, money, print_json, say, table
from .targets import Answers, each_stack, mention_other_targets


class StackStatus(NamedTuple):
    decisions: list[Decision[Any]]
    pauses: dict[str, Control]
    zone: ZoneInfo
    dry_run: bool
    problems: list[str]


def show_status(selection: Selection, as_json: bool) -> int:
    with each_stack(selection, _read) as answers:
        stacks = answers.by_location.items()
    rows = [(where, decision) for where, stack in stacks for decision in stack.decisions]
    rows.sort(key=lambda row: by_price(row[1].resource))
    problems = [answers.about(where, problem) for where, stack in stacks for problem in stack.problems]
    if as_json:
        print_json(_data(answers, rows, problems))
        return answers.finish(problems)
    for where, stack in stacks:
        for scope, pause in stack.pauses.items():
            say(answers.about(where, describe_switch(scope, pause, stack.zone, now())), "yellow")
        if stack.dry_run:
            say(answers.about(where, "This stack is on a dry run."), "yellow")
    if rows:
        columns = [*answers.columns(), "Name", "Id", ">Per hour", "Verdict", "Next", "Type", "Why"]
        table(
            columns,
            ([*answers.cells(where), *_row(one)] for where, one in rows),
            optional=[*answers.optional_columns(), "Why", "Type", "Id"],
        )
    elif not (problems or answers.failures):
        say("Nothing has opted in. `gpu-warden audit` finds candidates, and `gpu-warden enroll` tags them.")
    mention_other_targets(selection, answers)
    return answers.finish(problems)


def _read(run: Run) -> StackStatus:
    decisions = status(run)
    return StackStatus(
        decisions=decisions,
        pauses=run.control.pauses(now()),
        zone=run.deployment.settings.timezone,
        dry_run=run.deployment.settings.dry_run,
        problems=status_gaps(run),
    )


def _data(
    answers: Answers[StackStatus], rows: list[tuple[Location, Decision[Any]]], problems: list[str]
) -> dict[str, Any]:
    targets: list[dict[str, Any]] = [
        {**where.data, "paused": EVERYTHING in stack.pauses, "pauses": _pauses(stack), "dry_run": stack.dry_run}
        for where, stack in answers.by_location.items()
    ]
    return {
        "paused": all(one["paused"] for one in targets),
        "dry_run": all(one["dry_run"] for one in targets),
        "resources": [decision_data(decision) | where.data for where, decision in rows],
        "targets": targets,
        "unread": [*answers.failures, *problems],
    }


def _pauses(stack: StackStatus) -> list[dict[str, Any]]:
    return [
        {"only": f"{scope}s" if scope else None, "by": one.by, "since": one.at, "until": one.until}
        for scope, one in stack.pauses.items()
    ]


def _row(decision: Decision[Any]) -> list[str]:
    resource = decision.resource
    return [
        resource.label,
        resource.id,
        money(resource.hourly),
        decision.summary,
        decision.what_is_next,
        resource.type,
        decision.reason,
    ]


def decision_data(decision: Decision[Any]) -> dict[str, Any]:
    findings = [{"headline": one.headline, "reason": one.reason, "advice": one.advice} for one in decision.findings]
    return about(decision.resource) | {
        "verdict": decision.verdict,
        "reason": decision.reason,
        "deadline": decision.deadline,
        "findings": findings,
    }
