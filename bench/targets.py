"""`status --all`: does the time grow with the number of targets?"""

import io
import json
import os
import time
from contextlib import redirect_stdout
from pathlib import Path
from threading import Event

from gpu_warden.cli.input.options import Selection
from gpu_warden.cli.reports.status import show_status
from gpu_warden.simulator.organisation import SimulatedOrganisation
from gpu_warden.simulator.switchboard import Call

from .fleet import START, Figures

HOSTS_EACH = 10
CALL_SECONDS = 0.05


def status_of(count: int) -> Figures:
    """Calls take real time here. Each count needs a process of its own, so that it loads its own service models."""
    targets = ", ".join(
        f'{{ account = "{10**11 + number}", region = "us-east-1", profile = "p{number}" }}' for number in range(count)
    )
    with SimulatedOrganisation(START, f"stack.targets = [{targets}]") as organisation:
        for account in organisation.accounts.values():
            for number in range(HOSTS_EACH):
                account.host(busy_until=9999 if number % 5 else -100)
            account.calls.counts.clear()
            account.calls.before.append(_take_time)
        printed = io.StringIO()
        began = time.perf_counter()
        with redirect_stdout(printed):
            show_status(Selection(all_targets=True, config=Path(os.environ["GPU_WARDEN_CONFIG"])), as_json=True)
        seconds = time.perf_counter() - began
        return {
            "resources": len(json.loads(printed.getvalue())["resources"]),
            "calls": sum(account.calls.counts.total() for account in organisation.accounts.values()),
            "s": round(seconds, 2),
        }


def _take_time(call: Call) -> None:
    Event().wait(CALL_SECONDS)  # the simulator's time.sleep only moves its clock
