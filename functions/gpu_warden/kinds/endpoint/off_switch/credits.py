"""What a deletion earns."""

from dataclasses import replace

from gpu_warden.core.history import Entry
from gpu_warden.core.money.credit import Credit
from gpu_warden.core.money.ledger import CreditRules


class DeletionCredits(CreditRules):
    def saved_by(self, stop: Entry) -> Credit | None:
        """It earns only the instances that its owner's autoscaling would have kept."""
        spared, hourly = stop.evidence.get("spared"), stop.evidence.get("spared_hourly")
        if not isinstance(spared, int | float):
            return None
        return replace(Credit.flat(stop), instances=spared, hourly=hourly if isinstance(hourly, int | float) else None)
