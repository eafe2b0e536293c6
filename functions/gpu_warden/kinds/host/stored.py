"""A host's state as it is stored. `store.format` has the rules for changing it."""

from typing import Literal, Self

from pydantic import Field, computed_field, model_validator

from gpu_warden.store.format import Stored, StoredEvidence, StoredPosted, StoredRefusal, StoredRole, Time

StoredCause = Literal["dev-idle", "never-trained", "abandoned", "failed", "succeeded", "stop-only", "stuck"]
_OLD_FAILURES = {
    "S3 ": "s3",
    "instance metadata": "metadata",
    "its files changed": "files-changed",
    "no local disk is mounted": "not-mounted",
}


class StoredHostWarned(Stored):
    at: Time
    deadline: Time
    started: Time = Field(alias="boot")
    role: StoredRole
    cause: StoredCause = Field(alias="basis")
    due: Time | None = None
    posted: StoredPosted | None = None
    terms: str = ""


class StoredStop(Stored):
    at: Time
    boot: Time
    cause: StoredCause = Field(alias="basis")
    reason: str
    evidence: StoredEvidence = {}
    confirmed: bool = False
    unseen: bool = False
    was_public: bool = False

    @computed_field
    def seen_down(self) -> bool:
        return self.confirmed and not self.unseen


class StoredRetirement(Stored):
    since: Time
    cause: StoredCause = Field(alias="basis")
    boot: Time
    while_running: bool = False
    noticed_at: Time | None = None
    notice_due: Time | None = None
    notice_terms: str = ""
    watched_at: Time | None = None
    type: str = ""
    worked_on: bool = False


class StoredVolume(Stored):
    device: str
    snapshot: str
    is_root: bool
    type: str = "gp3"
    iops: int | None = None
    throughput: int | None = None
    dies_with_host: bool = True


class StoredBlueprint(Stored):
    volumes: tuple[StoredVolume, ...]
    architecture: str
    subnet: str = ""
    security_groups: tuple[str, ...] = ()
    instance_profile: str = ""
    key_name: str = ""
    boot_mode: str = ""
    hop_limit: int = 2
    surviving_volumes: tuple[str, ...] = ()
    public_address: bool = False
    ipv6_addresses: int = 0
    source_dest_check: bool = True
    metadata: bool = False
    metadata_ipv6: bool = False
    metadata_tags: bool = False
    tenancy: str = ""
    enclave: bool = False
    tpm: str = ""
    sev_snp: bool = False
    unthreaded_cores: int = 0
    uefi_data: str = ""


class StoredSavedCopy(Stored):
    address: str
    size: int
    made: Time
    boot: Time
    route_price: float = 0
    done_at: Time | None = None
    on_disk_in: Time | None = None


class StoredTermination(Stored):
    at: Time
    reason: str
    blueprint: StoredBlueprint
    confirmed: bool = False
    copies: tuple[StoredSavedCopy, ...] = ()
    kept_until: Time | None = None
    boot: Time | None = None


class StoredMorning(Stored):
    opening: Time
    tries: int
    asked_at: Time
    asked_by: str = ""


class StoredSpareCards(Stored):
    read_at: Time
    type: str
    used: int = 0
    smaller: str = ""
    smaller_hourly: float = 0
    undone_by: str = ""


class StoredPresence(Stored):
    boot: Time
    used_at: Time | None = None
    busy: str = ""
    busy_since: Time | None = None
    connected_since: Time | None = None
    is_connected: bool = False
    has_answered: bool = False
    silence: str = ""
    silent_since: Time | None = None
    local_bytes: int | None = None
    local_cache_bytes: int = 0
    local_fingerprint: str = ""
    local_unknown: str = ""


class StoredUpload(Stored):
    began: Time
    ended: Time | None = None


class StoredTry(Stored):
    failure: str = ""
    failure_code: str = ""

    @model_validator(mode="after")
    def _with_code(self) -> Self:
        """Earlier releases stored only the sentence."""
        found = (code for words, code in _OLD_FAILURES.items() if self.failure.startswith(words))
        self.failure_code = self.failure_code or next(found, "")
        return self


class StoredLocalCopy(StoredTry):
    boot: Time
    uploads: tuple[StoredUpload, ...] = Field(min_length=1)
    tries: int
    command: str = ""
    others_worked_at: Time | None = None
    address: str = ""
    size: int = 0
    fingerprint: str = ""
    route_price: float = 0
    dollars: float = 0


class StoredPutBack(StoredTry):
    boot: Time
    tries: int
    began: Time
    command: str = ""
    ended: Time | None = None
    dollars: float = 0


class StoredHost(Stored):
    gpu_seen: bool = False
    warned: StoredHostWarned | None = None
    stop: StoredStop | None = None
    retirement: StoredRetirement | None = None
    termination: StoredTermination | None = None
    called_off: str = ""
    morning: StoredMorning | None = None
    our_boot: Time | None = None
    unused_mornings: int = 0
    refusal: StoredRefusal | None = None
    presence: StoredPresence | None = None
    local_copy: StoredLocalCopy | None = None
    copies: tuple[StoredSavedCopy, ...] = ()
    put_back: StoredPutBack | None = None
    quick_restarts: int = 0
    is_reverted: bool = False
    spare_cards: StoredSpareCards | None = None
