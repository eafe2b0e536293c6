"""One line of `doctor`."""

from dataclasses import dataclass

LOGS = "Read the functions' logs: the stack's CloudWatch dashboard lists their latest errors."


@dataclass(frozen=True)
class Check:
    name: str
    found: str
    fix: str = ""  # empty if it passed
    is_note: bool = False  # it did not fail, but should be read
