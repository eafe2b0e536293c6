"""A dev host whose spare cards have not worked for a week, and the smaller type that would do."""

from collections.abc import Mapping

from gpu_warden.core.facts.ec2 import Hardware, Power
from gpu_warden.core.facts.membership import memberships
from gpu_warden.core.finding import Finding
from gpu_warden.core.money.cards import keeps_up
from gpu_warden.core.notice import Button
from gpu_warden.core.observation import require
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY, dollars

from ...model.decision import HostDecision
from ...model.next_type import next_type
from ...model.observation import Need
from ...model.state import SpareCards

SPARE_CARDS = "spare-cards"
UNUSED_FOR = 7 * DAY
READ_EVERY = DAY


def report_spare_cards(decision: HostDecision) -> HostDecision:
    """The finding stays open while the host is stopped, so that it is sent once."""
    host = decision.host
    spare = decision.state.spare_cards
    if host.power is Power.GONE or not decision.observation.hardware or next_type(host):
        return _left_open(decision)
    if not _could_be_smaller(decision):
        return decision.with_state(spare_cards=None) if spare else decision
    if spare and spare.type != host.type:  # its past week was on other cards
        spare = SpareCards(read_at=decision.now + UNUSED_FOR - READ_EVERY, type=host.type)
    is_due = not spare or decision.now >= spare.read_at + READ_EVERY
    if is_due and host.power is Power.RUNNING and decision.now >= (host.created or host.booted) + UNUSED_FOR:
        read = require(decision.observation.spare_cards, Need.SPARE_CARDS)
        spare = read if isinstance(read, SpareCards) else spare
    decision = decision.with_state(spare_cards=spare)
    return decision.with_findings(_finding(decision, spare)) if spare and spare.smaller else decision


def _left_open(decision: HostDecision) -> HostDecision:
    spare = decision.state.spare_cards
    return decision.keep_finding_open(f"{SPARE_CARDS}: {spare.smaller}") if spare else decision


def _could_be_smaller(decision: HostDecision) -> bool:
    """The hosts of a job must match each other."""
    host, hardware = decision.host, decision.observation.hardware
    is_free = not (decision.observation.manager or host.prepaid or host.is_spot or memberships(host.tags))
    return is_free and decision.policy.role is Role.DEV and hardware is not None and hardware.gpus > 1


def _finding(decision: HostDecision, spare: SpareCards) -> Finding:
    gpus = decision.observation.hardware.gpus if decision.observation.hardware else 0
    prices = f"{dollars(spare.smaller_hourly, '/h')} in place of {dollars(decision.resource.hourly, '/h')}"
    lines = (
        f"A {spare.smaller} has enough of them, at {prices}. Its RAM use is not known, so check that first.",
        spare.undone_by,
        f"To change it at its next stop: gpu-warden resize {decision.host.id} {spare.smaller}",
    )
    advice = "\n".join(filter(None, lines))
    reason = f"For a week it has used only {spare.used} of its {gpus} GPUs."
    return Finding(SPARE_CARDS, "has spare GPUs", reason, advice, about=spare.smaller, buttons=(Button.RESIZE,))


def smaller_types(own: Hardware, used: int, peak_cores: float, types: Mapping[str, Hardware]) -> list[str]:
    """Each used card keeps its speed, its memory and its share of the host's RAM. The same card is preferred."""

    def would_do(new: Hardware) -> bool:
        has_room = new.gpu_memory_mb >= own.gpu_memory_mb and new.memory_mb >= own.memory_mb * used / own.gpus
        has_cards = used <= new.gpus < own.gpus and keeps_up(new, own, busy_share=1)
        return has_cards and has_room and new.vcpus >= peak_cores and new.architecture == own.architecture

    fitting = [name for name, new in types.items() if would_do(new)]
    return [name for name in fitting if types[name].model == own.model] or fitting
