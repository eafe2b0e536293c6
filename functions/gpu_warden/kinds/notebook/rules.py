"""Notebook instances and Studio apps. Their activity cannot be seen from outside, so only the clock stops them."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gpu_warden.core.formatting import spell_duration
from gpu_warden.core.resource import Subject
from gpu_warden.core.scheduled_stop import Curfew, enforce, settle
from gpu_warden.core.tags import HOURS, Role, Tags, is_silenced
from gpu_warden.core.units import HOUR

NOTEBOOK_ROLES = (Role.DEV, Role.WATCH)
INSTANCE, APP = "notebook/", "app/"
STOPPABLE_APPS = ("JupyterLab", "CodeEditor")
LONGEST_IDLE_SHUTDOWN = 2 * HOUR
IDLE_SHUTDOWN = "idle-shutdown"


@dataclass(frozen=True)
class Notebook:
    id: str  # notebook/NAME, or app/DOMAIN/SPACE/TYPE/NAME
    name: str
    type: str
    started: datetime | None  # None: it is not running
    tags: Tags = field(default_factory=dict)
    hourly: float | None = None
    idle_shutdown: timedelta | None = None

    @property
    def app_type(self) -> str:
        return self.id.split("/")[3] if self.id.startswith(APP) else ""

    @property
    def consequence(self) -> str:
        return "The files of its space are kept." if self.app_type else "Only /home/ec2-user/SageMaker is kept."

    def subject(self) -> Subject:
        return Subject(self.id, self.name, self.type, self.hourly, self.tags)


def decide(curfew: Curfew, notebook: Notebook) -> Curfew:
    curfew, policy = settle(curfew), curfew.policy
    if curfew.state.stopped_at:
        return curfew.carrying(IDLE_SHUTDOWN).keep(
            "stopped", f"It was stopped at {curfew.when(curfew.state.stopped_at)}."
        )
    if not notebook.started:
        return curfew.keep("stopped", "Someone else stopped it.")
    curfew = _idle_shutdown(curfew, notebook)
    if not (policy.role and policy.hours) or notebook.app_type not in ("", *STOPPABLE_APPS):
        return _unscheduled(curfew.unwarned("Its tags changed."), notebook)
    passed = None if policy.hours.is_open(curfew.now) else policy.hours.last_closing(curfew.now)
    closing = passed if passed and notebook.started < passed else policy.hours.next_closing(curfew.now)
    if not closing:
        return curfew.unwarned("Its tags changed.").keep("kept", "Its hours never close.")
    return enforce(curfew, closing, f"Its hours end at {curfew.when(closing)}, and its activity cannot be seen.")


def _unscheduled(curfew: Curfew, notebook: Notebook) -> Curfew:
    if curfew.policy.problem:
        return curfew.hands_off(curfew.policy.problem)
    if not curfew.policy.role:
        return curfew.keep("not opted in", "It has not opted in.")
    reason = "A notebook is stopped only by the clock, and it has no hours."
    advice = f"Tag it {HOURS} = Mon-Fri 08:00-20:00"
    if curfew.policy.hours:
        reason, advice = f"{notebook.app_type} apps are never stopped.", "Move to a JupyterLab space."
    return curfew.keep("report only", reason).finding("report-only", "is left running", reason, advice)


def _idle_shutdown(curfew: Curfew, notebook: Notebook) -> Curfew:
    timeout = notebook.idle_shutdown
    if not notebook.app_type or is_silenced(notebook.tags) or (timeout and timeout <= LONGEST_IDLE_SHUTDOWN):
        return curfew
    reason = f"Studio's own idle shutdown {f'waits {spell_duration(timeout)}' if timeout else 'is off'} for this app."
    advice = "Set IdleSettings on its domain or user profile to 60 minutes, then restart the app."
    if notebook.app_type not in STOPPABLE_APPS:
        advice = "Only JupyterLab and Code Editor apps have idle shutdown. Move to one of them."
    return curfew.finding(IDLE_SHUTDOWN, "does not shut down when idle", reason, advice)
