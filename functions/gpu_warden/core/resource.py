"""Anything that gpu-warden looks at."""

from dataclasses import dataclass, field

from .tags import Tags, owner_of


@dataclass(frozen=True)
class Resource:
    """The resource that a notice or a history entry is about."""

    id: str
    name: str = ""
    type: str = ""
    hourly: float | None = None
    tags: Tags = field(default_factory=dict)

    @property
    def owner(self) -> str:
        return owner_of(self.tags)

    @property
    def label(self) -> str:
        return self.name or self.id
