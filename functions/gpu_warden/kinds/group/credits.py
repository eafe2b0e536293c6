"""What going to zero earns."""

from dataclasses import replace

from gpu_warden.core.history import Entry
from gpu_warden.core.money.credit import LONGEST_REACH, Basis, Credit
from gpu_warden.core.money.ledger import CreditRules

from .rules.earnings import FIRST, types_in


class GroupCredits(CreditRules):
    def saved_by(self, stop: Entry) -> None:
        """The call itself earns nothing. Members that are seen to have gone get entries of their own."""
        return

    def would_save(self, stop: Entry) -> Credit | None:
        """The ledger ends it at the entry's `until`, when the group would have had its sizes back."""
        members = stop.evidence.get("members")
        if not (isinstance(members, int) and members and stop.evidence.get("until")):
            return None
        return Credit(stop.resource, stop.at, stop.at + LONGEST_REACH, stop.resource.hourly, instances=members)

    def parts_of(self, credit: Credit, entry: Entry) -> list[Credit]:
        """There is one for each type. Only one of all that a zero earns counts as a stop."""
        first, *others = [
            replace(credit, resource=replace(credit.resource, type=name), hourly=hourly, instances=count)
            for name, count, hourly in types_in(entry.evidence)
        ] or [credit]
        return [replace(first, basis=Basis.OWN_SIZES) if FIRST.items() <= entry.evidence.items() else first, *others]
