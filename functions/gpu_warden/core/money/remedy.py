"""What the audit advises for one resource."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .usage import Offer

SPOT = "Spot candidate"
COMMITMENT = "commitment candidate"


@dataclass(frozen=True)
class Remedy:
    pattern: str
    evidence: str
    action: str = ""
    monthly: float | None = None  # what it would have taken off this week's bill, for a month


@dataclass(frozen=True)
class Market:
    """Prices in the resource's region, looked up only if a remedy needs them."""

    offers: Callable[[], Sequence[Offer]]
    spot: Callable[[str], float | None]
    reserved: Callable[[str], float | None]
