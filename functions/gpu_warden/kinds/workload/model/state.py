"""What is remembered about a workload between scans."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from gpu_warden.core.decision import Refusal
from gpu_warden.core.history import Evidence
from gpu_warden.core.stopping.countdown import Warned
from gpu_warden.core.stopping.own_stop import OwnStop
from gpu_warden.core.tags import Role
from gpu_warden.core.units import MINUTE

from .recipes import Value

NOTED_EVERY = 20 * MINUTE  # what changes at each scan is stored only this often


class Cause(StrEnum):
    IDLE = "idle"
    ZOMBIE = "zombie"
    SUPERSEDED = "superseded"
    RUNTIME = "runtime"

    @property
    def ends_work(self) -> bool:
        """Then nobody knows how long it would have run on, and it earns no credit."""
        return self in (Cause.SUPERSEDED, Cause.RUNTIME)


@dataclass(frozen=True, kw_only=True)
class LeftNode:
    """A node on which a park freed GPUs."""

    instance_id: str
    type: str
    share: float  # of the node
    hourly: float | None  # of that share
    has_gone: bool = False


@dataclass(frozen=True, kw_only=True)
class Park(OwnStop):
    """An eviction counts as a park too. It is seen down once its pods have gone."""

    switch_kind: str
    uid: str  # of that switch
    was: Value = None
    revision: str = ""  # of a Deployment, when it last had our note
    version: str = ""  # the resourceVersion of its object, at the last scan that saw it
    replicas: int = 0  # of the workload itself, if KEDA parked it
    for_hours: bool = False  # its hours will wake it
    command: str = ""  # that wakes it. An eviction has none.
    unseen_since: datetime | None = None  # the last scan that saw it, if later ones could not list its kind
    gpus: float = 0  # that it earns credit for
    nodes: tuple[LeftNode, ...] = ()
    credited: float = 0  # the share of nodes in the latest history entry
    asked_by: str = ""  # who wants it woken
    waking: str = ""  # the reason, stored before the call
    waking_for_hours: bool = False  # its hours are that reason
    unused_mornings: int = 0  # in a row, before it

    @property
    def is_eviction(self) -> bool:
        return not self.command

    def shown_in_history(self) -> Evidence:
        return {"gpus": self.gpus}


@dataclass(frozen=True, kw_only=True)
class Wake:
    """How the latest park ended."""

    at: datetime
    parked_at: datetime  # a note of that time, or older, is left over
    for_hours: bool = False  # any other wake holds, as one by hand does
    quick_in_a_row: int = 0  # the parks that somebody else undid within minutes
    is_awaited: bool = False  # its pods are not yet known to have started
    unused_mornings: int = 0  # in a row, before this one
    had_pods: bool = False  # since then
    was_used: bool = False  # since then


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """When its label was first seen. For pods that were new then, it is their start."""

    role: Role
    at: datetime


@dataclass(frozen=True, kw_only=True)
class RunHistory:
    """What earlier scans saw, which one scan's readings cannot show."""

    pods: int  # a checksum of their names and start times
    pods_changed_at: datetime | None = None  # or its object, which may ask for pods that a quota forbids
    began: datetime | None = None  # as its object says
    generation: int = 0  # of its object
    running_since: datetime
    interrupted_at: datetime | None = None  # when work last called a warning off
    quiet_since: datetime | None = None
    still_quiet_at: datetime | None = None
    superseded: str = ""  # the reason, kept for when the later try has gone


@dataclass(frozen=True, kw_only=True)
class Peaks:
    """Its readings, for `explain`: the highest in each five minutes, oldest first."""

    until: datetime
    gpu: tuple[float | None, ...]
    cpu: tuple[float | None, ...]
    network: tuple[float | None, ...] = ()
    disk: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class WorkloadState:
    # The last scan's result, for commands, which may have no way into the cluster:
    verdict: str = ""
    reason: str = ""
    gpus: int = 0
    deadline: datetime | None = None
    tags: int = 0  # a checksum of our own, so that its record is written when they change
    peaks: Peaks | None = None

    labelled: Labelled | None = None
    seen: RunHistory | None = None
    warned: Warned | None = None
    refusal: Refusal | None = None
    park: Park | None = None
    wake: Wake | None = None
    reverted: str = ""  # what undid a park. It is not parked again.
    reverted_by: str = ""  # the code of that tool, if it is a known one
