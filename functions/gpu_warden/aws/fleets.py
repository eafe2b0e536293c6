"""EC2 Fleets: whether one would replace a host that is stopped."""

import time
from dataclasses import replace

from gpu_warden.core.facts.ec2 import FLEET_ID, Host, manager_of
from gpu_warden.log import log

from .account import Account
from .clients import FAILURES, ODD_REPLY, describe

RETRY_SECONDS = 600


class Fleets:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._instant: set[str] = set()
        self._ask_again_at: dict[str, float] = {}

    def manager_of(self, host: Host) -> str:
        """Whatever would replace the host. An instant fleet only launches hosts, and never looks at them again."""
        fleet_id = host.tags.get(FLEET_ID)
        other_tags = {key: value for key, value in host.tags.items() if key != FLEET_ID}
        if other := manager_of(replace(host, tags=other_tags)):
            return other
        return "" if not fleet_id or self._is_instant(fleet_id) else manager_of(host)

    def _is_instant(self, fleet_id: str) -> bool:
        """A fleet that EC2 will not describe may be of any type."""
        if fleet_id not in self._instant and time.time() >= self._ask_again_at.get(fleet_id, 0):
            self._ask_again_at[fleet_id] = time.time() + RETRY_SECONDS
            self._account.instances.reads.wait()
            try:
                fleets = self._account.clients.ec2.describe_fleets(FleetIds=[fleet_id])["Fleets"]
                self._instant |= {fleet["FleetId"] for fleet in fleets if fleet["Type"] == "instant"}
            except (*FAILURES, *ODD_REPLY) as error:
                log.warning("Could not describe the fleet %s: %s", fleet_id, describe(error))
        return fleet_id in self._instant
