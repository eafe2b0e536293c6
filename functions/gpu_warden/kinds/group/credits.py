"""What going to zero earns."""

from gpu_warden.core.history import Entry
from gpu_warden.core.money.credit import LONGEST_REACH, Credit
from gpu_warden.core.money.ledger import CreditRules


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
