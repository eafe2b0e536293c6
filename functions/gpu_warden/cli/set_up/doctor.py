"""`doctor` lists the checks that fail, each with its fix. With --deep, it hides what is private."""

import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

from gpu_warden import __version__
from gpu_warden.clock import now
from gpu_warden.core.finding import Finding
from gpu_warden.core.refused import Refused
from gpu_warden.core.units import iso, plural
from gpu_warden.operations.doctor.checks import doctor

from ..accounts.targets import each_stack
from ..input.options import Formats, Selection
from ..render import render
from ..render.errors import EXPECTED, failures_in
from ..render.report import Column, Part, Report, Sentence, record

_PRIVATE = {
    r"https?://[^\s\"]*[^\s\".,]": "URL",
    r"\b(user|assumed-role|federated-user)/[\w+=,.@/-]*\w": r"\1/NAME",
    r"[\w.+-]+@[\w-]+(\.[\w-]+)+": "EMAIL",
    r"(?<![^\W_])\d{8}(\d{4})(?![^\W_])": r"********\1",  # the end tells several accounts apart
    r"--profile \S+": "--profile NAME",
    r"profile \(.*?\)": "profile (NAME)",
}
_CHECK: list[Column[Finding]] = [
    Column("name", value=lambda check: check.headline),
    Column("found", value=lambda check: check.reason),
    Column("fix", value=lambda check: check.advice),
    Column("ok", value=lambda check: not check.advice),
    Column("note", value=lambda check: check.is_note),
]


class Row(NamedTuple):
    title: str  # the check's name, and its account if there are several
    check: Finding
    where: dict[str, Any]


def show_doctor(selection: Selection, *, test_message: bool, deep: bool, verbose: bool, as_json: bool) -> int:
    rows = _run_checks(selection, test_message=test_message, deep=deep)
    if deep:
        rows = [_fit_to_share(row, selection.profiles) for row in rows]
    failed = any(row.check.advice for row in rows)
    parts = [*(_heading(rows) if deep else ()), *_parts(rows, with_passed=verbose or deep)]
    checks = [record(_CHECK, row.check) | row.where for row in rows]
    render(Report(parts, {"ok": not failed, "checks": checks}), Formats(as_json))
    return int(failed)


def _run_checks(selection: Selection, *, test_message: bool, deep: bool) -> list[Row]:
    rows: list[Row] = []
    try:
        with each_stack(selection, lambda run: list(doctor(run, test_message, deep=deep))) as answers:
            for where, checks in answers.by_location.items():
                rows += [Row(answers.about(where, check.headline), check, where.data) for check in checks]
            rows += map(_no_answer, answers.failures)
    except EXPECTED as error:
        if not (deep or isinstance(error, Refused)):
            raise
        for cause, advice in failures_in(error):
            rows += [_no_answer(f"{line.rstrip('.')}.", advice) for line in cause.splitlines()]
    return rows


def _no_answer(cause: str, advice: str = "") -> Row:
    return Row("stack", Finding("stack", "stack", cause, advice or "Correct that, and run doctor again."), {})


def _fit_to_share(row: Row, profiles: Sequence[str]) -> Row:
    def masked(words: str) -> str:
        for profile in profiles:  # it is the label of whatever fails with that profile
            words = re.sub(rf"^{re.escape(profile)}\b", "PROFILE", words)
        for pattern, instead in _PRIVATE.items():
            words = re.sub(pattern, instead, words)
        return words

    check = row.check
    return Row(
        title=masked(row.title),
        check=replace(check, headline=masked(check.headline), reason=masked(check.reason), advice=masked(check.advice)),
        where={key: value and masked(value) for key, value in row.where.items()},
    )


def _heading(rows: Sequence[Row]) -> Iterator[Part]:
    regions = sorted({row.where["region"] for row in rows if row.where})
    versions = [f"gpu-warden {__version__}", f"boto3 {version('boto3')}"]
    yield Sentence(", ".join([*versions, f"Python {platform.python_version()}", *regions, iso(now())]), "bold")
    yield "People, URLs and most of each account id are hidden. Names of resources are not."
    yield ""


def _parts(rows: Sequence[Row], *, with_passed: bool) -> Iterator[Part]:
    failed = [row for row in rows if row.check.advice]
    notes = [row for row in rows if row.check.is_note]
    passed = [row for row in rows if not (row.check.advice or row.check.is_note)]
    for title, check, _ in failed:
        yield Sentence(f"FAIL  {title}: {check.reason}", "red")
        yield from (f"      {line}" for line in f"Fix: {check.advice}".splitlines())
    for title, check, _ in notes:
        yield Sentence(f"note  {title}: {check.reason}", "yellow")
    for title, check, _ in (row for row in passed if with_passed or row.check.code == "version"):
        yield f"ok    {title}: {check.reason}"
    counts = f"{plural(len(failed), 'check')} failed, and {len(passed):,} passed."
    counts += f" See {plural(len(notes), 'note')} above." if notes else ""
    counts += " To list those that passed, add --verbose." if passed and not with_passed else ""
    yield Sentence(counts, "bold")
