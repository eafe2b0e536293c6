"""What is stored about workloads and clusters. `store.format` has the rules for changing it."""

from typing import Self

from pydantic import model_validator

from gpu_warden.store.format import Stored, StoredRefusal, StoredWarned, Time
from gpu_warden.store.usage import StoredDailyUsage


class StoredLeftNode(Stored):
    instance_id: str
    type: str
    share: float
    hourly: float | None
    has_gone: bool = False


class StoredPark(Stored):
    at: Time
    switch_kind: str
    uid: str
    was: bool | int | str | None = None
    revision: str = ""
    version: str = ""
    replicas: int = 0
    reason: str = ""
    for_hours: bool = False
    command: str = ""
    confirmed: bool = False
    seen_down: bool = False
    unseen_since: Time | None = None
    gpus: float = 0
    nodes: tuple[StoredLeftNode, ...] = ()
    credited: float = 0
    asked_by: str = ""
    waking: str = ""
    waking_for_hours: bool = False
    unused_mornings: int = 0

    @model_validator(mode="after")
    def _with_code(self) -> Self:
        """Earlier releases stored only the sentence."""
        self.waking_for_hours |= self.waking == "Its working hours are beginning."
        return self


class StoredWake(Stored):
    at: Time
    parked_at: Time
    for_hours: bool = False
    quick_in_a_row: int = 0
    is_awaited: bool = False
    unused_mornings: int = 0
    had_pods: bool = False
    was_used: bool = False


class StoredLabelled(Stored):
    role: str
    at: Time


class StoredRunHistory(Stored):
    pods: int
    pods_changed_at: Time | None = None
    began: Time | None = None
    generation: int = 0
    running_since: Time
    interrupted_at: Time | None = None
    quiet_since: Time | None = None
    still_quiet_at: Time | None = None
    superseded: str = ""


class StoredPeaks(Stored):
    until: Time
    gpu: tuple[float | None, ...]
    cpu: tuple[float | None, ...]
    network: tuple[float | None, ...] = ()
    disk: tuple[float | None, ...] = ()


class StoredWorkload(Stored):
    verdict: str = ""
    reason: str = ""
    gpus: int = 0
    deadline: Time | None = None
    tags: int = 0
    peaks: StoredPeaks | None = None
    labelled: StoredLabelled | None = None
    seen: StoredRunHistory | None = None
    warned: StoredWarned | None = None
    refusal: StoredRefusal | None = None
    park: StoredPark | None = None
    wake: StoredWake | None = None
    reverted: str = ""
    reverted_by: str = ""

    @model_validator(mode="after")
    def _with_code(self) -> Self:
        """Earlier releases stored only the sentence, which began with the tool's name."""
        self.reverted_by = self.reverted_by or {"Argo": "argo", "Flux": "flux"}.get(self.reverted[:4], "")
        return self


class StoredCluster(Stored):
    tried_at: Time | None = None
    read_at: Time | None = None
    remembered_until: Time | None = None
    problems: tuple[tuple[str, str, str], ...] = ()  # the link, what was found, and the fix
    failing_since: Time | None = None
    empty_since: dict[str, Time] = {}
    summary: str = ""
    unread: str = ""
    is_deleted: bool = False

    @model_validator(mode="after")
    def _with_code(self) -> Self:
        """Earlier releases stored only the sentence."""
        self.is_deleted |= any(found.startswith("EKS has no cluster called") for _, found, _ in self.problems)
        return self


class StoredHolding(Stored):
    usage: StoredDailyUsage
    node: str
    until: Time


class StoredHoldings(Stored):
    holdings: tuple[StoredHolding, ...]
