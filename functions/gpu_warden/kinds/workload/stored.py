"""What is stored about workloads and clusters. `store.format` has the rules for changing it."""

from gpu_warden.store.format import Stored, Time
from gpu_warden.store.usage import StoredDailyUsage


class StoredWorkload(Stored):
    verdict: str = ""
    reason: str = ""
    gpus: int = 0


class StoredCluster(Stored):
    tried_at: Time | None = None
    read_at: Time | None = None
    remembered_until: Time | None = None
    problems: tuple[tuple[str, str, str], ...] = ()  # the link, what was found, and the fix
    failing_since: Time | None = None
    empty_since: dict[str, Time] = {}
    summary: str = ""
    unread: str = ""


class StoredHolding(Stored):
    usage: StoredDailyUsage
    node: str
    until: Time


class StoredHoldings(Stored):
    holdings: tuple[StoredHolding, ...]
