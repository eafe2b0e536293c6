"""What history says of the members that a zero spares. A reservation covers one type, so each is listed apart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpu_warden.core.history import Evidence
from gpu_warden.core.money.arithmetic import total

FIRST = {"first": "yes"}  # in the evidence of the entry that a zero is counted by
_COUNT = "members:"
_PRICE = "hourly:"


def by_type(members: Iterable[tuple[str, float | None]]) -> Evidence:
    """Takes each member's type and price."""
    prices = defaultdict(list)
    for name, hourly in members:
        prices[name].append(hourly)
    counts = {_COUNT + name: len(each) for name, each in prices.items()}
    return {**counts, **{_PRICE + name: total(each) for name, each in prices.items()}}


def types_in(evidence: Evidence) -> Iterator[tuple[str, int, float | None]]:
    """Yields each type, its number of members, and the price of all of those."""
    for key, count in evidence.items():
        if key.startswith(_COUNT) and isinstance(count, int) and count:
            name = key.removeprefix(_COUNT)
            price = evidence.get(_PRICE + name)
            yield name, count, price if isinstance(price, int | float) else None
