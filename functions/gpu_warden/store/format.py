"""The stored format: the names, types and defaults of the JSON in the table. Each kind adds its own state's.

These models mirror domain types and share nothing with them, so changing a domain type cannot change what is stored.
Add fields with defaults freely. Never change a stored name (the alias, if there is one), a value or a default.
Where the domain type has another shape, a computed field, which is never stored, gives it what it needs.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter, computed_field, model_validator

Value = TypeVar("Value")
KindState = TypeVar("KindState", bound="Stored")

# Any other time is damage, and would fail a comparison or overflow far from its own resource.
Time = Annotated[AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC))]
StoredEvidence = dict[str, int | float | str | None]
StoredRole = Literal["dev", "training", "inference", "watch"]

_adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # making one is slow


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class Codec(Generic[Value]):
    """Converts between a domain type and the JSON of its stored model."""

    def __init__(self, domain: type[Value], stored: type[Stored]) -> None:
        self.domain = domain
        self.stored = stored

    def encode(self, value: Value) -> str:
        model = self.stored.model_validate(value, from_attributes=True, by_alias=False, by_name=True)
        return model.model_dump_json(by_alias=True, exclude_defaults=True, round_trip=True)  # no computed fields

    def decode(self, text: str) -> Value:
        adapter: TypeAdapter[Value] = _adapter_for(self.domain)
        return adapter.validate_python(self.stored.model_validate_json(text).model_dump())


class StoredResource(Stored):
    id: str
    name: str = ""
    type: str = ""
    hourly: float | None = None
    tags: dict[str, str] = {}


class StoredPosted(Stored):
    channel: str
    ts: str


class StoredRunningCost(Stored):
    earlier: float
    since: Time
    hourly: float


class StoredNotice(Stored):
    tone: Literal["warning", "news", "finding", "retraction"]
    code: str = ""
    headline: str
    reason: str
    at: Time
    advice: str = ""
    key: str = ""
    deadline: Time | None = None
    buttons: tuple[Literal["snooze", "snooze-morning", "stop", "start", "resize"], ...] = ()
    replaces: StoredPosted | None = None
    cost: StoredRunningCost | None = None
    repeated_at: int = 0

    @model_validator(mode="after")
    def _with_code(self) -> Self:
        """A finding that was stored without a code has one at the start of its key."""
        if not self.code and self.key.startswith("tag: "):  # the rest was a sentence
            self.key = "tag: ?"
        self.code = self.code or self.key.partition(":")[0]
        return self


class StoredWouldStop(Stored):
    at: Time
    counted: bool = False
    restart: Time | None = None
    unseen_since: Time | None = None
    unused_mornings: int = 0


class StoredRecord(Stored, Generic[KindState]):
    resource: StoredResource = Field(alias="subject")
    state: KindState
    findings: tuple[StoredNotice, ...] = ()
    unsent: tuple[StoredNotice, ...] = ()
    snooze_until: Time | None = None
    claimed_until: Time | None = None
    would_stop: StoredWouldStop | None = None


class StoredWarned(Stored):
    at: Time
    deadline: Time
    started: Time
    role: StoredRole | None = None
    cause: str = ""
    due: Time | None = None
    posted: StoredPosted | None = None
    terms: str = ""


class StoredRefusal(Stored):
    action: str
    message: str
    denied_at: Time | None = None
    code: str = ""

    @model_validator(mode="after")
    def _with_code(self) -> Self:
        """Earlier releases stored only the message. This is the one code that a rule asks for."""
        if self.message.startswith("UnauthorizedOperation"):
            self.code = "UnauthorizedOperation"
        return self


class StoredOwnStop(Stored):
    at: Time
    reason: str = ""
    confirmed: bool = False
    seen_down: bool = False


class StoredScheduledStop(Stored):
    warned: StoredWarned | None = None
    stopped_at: Time | None = None
    confirmed: bool = False
    unseen_stop: str = ""  # the stop's reason, until it is seen down
    refusal: StoredRefusal | None = None
    seen_running_since: Time | None = None
    seen_stopped_at: Time | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_flat_stop(cls, state: Any) -> Any:
        if not (stop := getattr(state, "stop", None)):
            return state
        reason = "" if stop.seen_down else stop.reason
        return vars(state) | {"stopped_at": stop.at, "confirmed": stop.confirmed, "unseen_stop": reason}

    @computed_field
    def stop(self) -> dict[str, Any] | None:
        reason = self.unseen_stop or "It reached its stop time."  # earlier releases stored none before the call
        seen_down = self.confirmed and not self.unseen_stop
        stop = {"at": self.stopped_at, "reason": reason, "confirmed": self.confirmed, "seen_down": seen_down}
        return stop if self.stopped_at else None


class StoredEntry(Stored):
    at: Time
    event: Literal[
        "warned",
        "cancelled",
        "stopped",
        "started",
        "notice-given",
        "snapshotted",
        "terminated",
        "gone",
        "snapshot-deleted",
        "managed",
        "released",
        "scaled",
        "snoozed",
        "asked",
        "restored",
        "interrupted",
        "would-stop",
        "would-run",
        "copied",
        "put-back",
        "copy-failed",
        "copy-deleted",
        "resized",
    ]
    resource: StoredResource = Field(alias="subject")
    reason: str
    evidence: StoredEvidence = {}


class StoredControl(Stored):
    paused: bool = False
    by: str = ""
    at: Time | None = None
    until: Time | None = None
    unannounced: bool = Field(default=False, alias="untold")
    for_deletion: bool = False
    only: dict[str, "StoredControl"] = {}

    @model_validator(mode="after")
    def _with_cause(self) -> Self:
        """Earlier releases stored only who paused it."""
        self.for_deletion |= self.by == "stack deletion"
        return self


class StoredCheckpoint(Stored):
    at: Time


class StoredActions(Stored):
    times: dict[str, Time] = {}
