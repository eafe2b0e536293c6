"""Something that is wrong with a resource or with the set-up. Programs read its code, and people read its sentences."""

from dataclasses import KW_ONLY, dataclass

UNREADABLE_TAG = "tag"


@dataclass(frozen=True)
class Finding:
    code: str  # its cause. Codes are stored, so they never change.
    headline: str  # follows the resource's name: "holds idle GPUs". For `doctor`, it is what was checked.
    reason: str
    advice: str = ""
    _: KW_ONLY
    about: str = ""  # which node, unit or tag, where one resource can have several findings of a code
    filed_under: str = ""  # another code, so that a change between the two sends no new message
    hourly: float | None = None  # what it wastes
    buttons: tuple[str, ...] = ()  # each is a `Button`
    is_note: bool = False  # it is worth reading, but it is not posted and it fails no check

    @property
    def key(self) -> str:
        """A finding is posted once, and stays open for as long as its key stays the same."""
        code = self.filed_under or self.code
        return f"{code}: {self.about}" if self.about else code
