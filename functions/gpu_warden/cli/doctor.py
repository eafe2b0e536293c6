"""`doctor`."""

from dataclasses import asdict
from typing import Any

from gpu_warden.operations.check import Check
from gpu_warden.operations.doctor import doctor
from gpu_warden.operations.requests import Refused

from .options import Selection
from .output import print_json, say
from .targets import each_stack

_NO_ANSWER = "Correct that, and run doctor again."


def show_doctor(selection: Selection, test_message: bool, as_json: bool) -> int:
    rows: list[tuple[str, Check, dict[str, Any]]] = []  # the name to print, the check, and where it was made
    try:
        with each_stack(selection, lambda run: list(doctor(run, test_message))) as answers:
            for where, checks in answers.by_location.items():
                rows += [(answers.about(where, check.name), check, where.data) for check in checks]
            rows += [("stack", Check("stack", failure, _NO_ANSWER), {}) for failure in answers.failures]
    except Refused as refusal:
        for line in str(refusal).splitlines():
            found, _, fix = line.partition(". ")
            rows.append(("stack", Check("stack", f"{found.rstrip('.')}.", fix or _NO_ANSWER), {}))
    failed = any(check.fix for _, check, _ in rows)
    if as_json:
        listed = [asdict(check) | {"ok": not check.fix} | where for _, check, where in rows]
        print_json({"ok": not failed, "checks": listed})
    else:
        for name, check, _ in rows:
            _print(name, check)
    return int(failed)


def _print(name: str, check: Check) -> None:
    if check.fix:
        say(f"FAIL  {name}: {check.found}", "red")
        say(f"      Fix: {check.fix}")
    else:
        say(f"ok    {name}: {check.found}")
