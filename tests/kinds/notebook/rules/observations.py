"""A notebook with office hours that started at 09:00."""

from gpu_warden.core.stopping.scheduled_stop import SCHEDULED_STOPS, ScheduledStopState
from gpu_warden.kinds.notebook.rules import NOTEBOOK_ROLES, Notebook, NotebookObservation, decide
from tests.core.builders import DEV, OFFICE_HOURS, at, delivered, policy

OFFICE = {**DEV, **OFFICE_HOURS}
APP = "app/d-1/research/JupyterLab/default"


def look(now, *, state=None, id="notebook/research", tags=OFFICE, started="09:00", idle_shutdown=None, **options):
    notebook = Notebook(
        id=id,
        name="research",
        type="ml.g5.xlarge",
        started=at(started) if started else None,
        tags=tags,
        idle_shutdown=idle_shutdown,
    )
    observation = NotebookObservation(
        resource=notebook.resource(),
        policy=policy(tags, now=now, roles=NOTEBOOK_ROLES, **options),
        state=state or ScheduledStopState(),
        now=at(now),
        notebook=notebook,
    )
    return decide(observation)


def warned(**options):
    """Its state after a warning at 19:50."""
    return delivered(look("19:50", **options))


def stopping(**options):
    """The decision to stop it at 20:00, just before the call."""
    return SCHEDULED_STOPS.intend(look("20:00", state=warned(**options), **options))
