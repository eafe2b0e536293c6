"""One try of a GPU pod, as a cluster shows it or its Prometheus remembers it. It is how pods reach the job watchdog."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from ..tags import Tags


class Phase(Enum):
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    STOPPED = auto()  # somebody deleted it while it ran
    GONE = auto()  # nobody saw how it ended


class AirflowTry(NamedTuple):
    task: str
    run: str
    number: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Sighting:
    """Of a pod that is gone, only a part may be known."""

    namespace: str
    pod: str
    phase: Phase
    reason: str = ""
    started: datetime | None = None
    until: datetime | None = None
    labels: Tags = field(default_factory=dict)
    is_remembered: bool = False  # so most of its labels are unknown
    job: str = ""
    cron_job: str = ""
    container_try: int = 0  # from 1, where a failed container is restarted inside its pod
    gpus: int = 0
    type: str = ""
    is_spot: bool = False
    hourly: float | None = None
    memory_request: float | None = None  # these three are bytes
    memory_limit: float | None = None
    memory_peak: float | None = None


def airflow_try(labels: Tags) -> AirflowTry | None:
    if not (labels.get("dag_id") and labels.get("task_id")):
        return None
    index = labels.get("map_index", "")
    task = f"{labels['dag_id']}/{labels['task_id']}" + (f"[{index}]" if index.isdecimal() else "")
    run = labels.get("run_id", "")
    number = labels.get("try_number", "")
    return AirflowTry(task=task, run=run, number=int(number) if run and number.isdecimal() else 0)
