"""The storage that the audit lists. Its dollars are estimates at list price, and in none of the GPU sums."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..resource import Resource


@dataclass(frozen=True, kw_only=True)
class StorageLine:
    """Amounts are dollars a month. None is unknown."""

    resource: Resource
    pattern: str
    gigabytes: float | None
    cost: float | None
    saving: float | None
    cost_is_upper_bound: bool = False
    saving_is_upper_bound: bool = False
    evidence: str
    action: str
    command: str = ""  # it loses no data
    rule: str = ""  # a bucket's lifecycle rule, as JSON
    deletion: str = ""  # the command that does lose data

    @property
    def delete_command(self) -> str:
        """It is a shell comment, so that pasting it does nothing."""
        return self.deletion and f"# {self.deletion}"


class Amount(NamedTuple):
    """A sum that keeps upper bounds apart from estimates, and leaves out what is unknown."""

    estimate: float | None
    upper_bound: float | None


def cost_of(lines: Iterable[StorageLine]) -> Amount:
    return _amount([(line.cost, line.cost_is_upper_bound) for line in lines])


def saving_of(lines: Iterable[StorageLine]) -> Amount:
    return _amount([(line.saving, line.saving_is_upper_bound) for line in lines])


def _amount(parts: list[tuple[float | None, bool]]) -> Amount:
    def added(amounts: list[float | None]) -> float | None:
        return known_sum(amounts) if amounts else 0

    return Amount(
        estimate=added([dollars for dollars, is_bound in parts if not is_bound]),
        upper_bound=added([dollars for dollars, is_bound in parts if is_bound]),
    )


def known_sum(amounts: Iterable[float | None]) -> float | None:
    """The sum is unknown only if every part is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None
