"""Giving a stopped host its next type: its own after a borrowed one, or the one that its owner asked for."""

from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.history import Event
from gpu_warden.core.tags import NEXT_TYPE, ROLE, STOPPED_ROLES, LocalData, Role, value_of
from gpu_warden.core.units import HOUR, MINUTE, dollars
from gpu_warden.on_host.sizes import format_bytes

from ...model.decision import HostDecision
from ...model.next_type import NextType, is_borrowing, next_type, own_type, written_next_type
from .fit import holds

NOT_RESIZED = "not-resized"
TYPE_STAYS = "type-stays"
BORROWING_TAKES = 4 * MINUTE  # until then, whoever wrote the tag may still be starting the host


def has_left(host: Host) -> bool:
    return value_of(host.tags, ROLE) not in (*STOPPED_ROLES, Role.WATCH)


def follow_next_type(decision: HostDecision) -> HostDecision:
    """A return undoes our own change, so it goes ahead during a snooze, a pause or a dry run."""
    host = decision.host
    if host.power is Power.GONE:
        return decision
    if NEXT_TYPE not in host.tags:
        return _report_lost_tag(decision)
    decision = decision.keep_finding_open(NOT_RESIZED)
    if decision.action is not Action.KEEP or _may_be_starting(decision):
        return decision
    coming = next_type(host)
    if not coming or has_left(host) or why_too_small(decision):
        return replace(decision, action=Action.RESIZE)
    if host.power is not Power.STOPPED:
        decision = decision.because(f"{decision.reason} It becomes a {coming.type} at its next stop.")
        is_vague = host.power is Power.RUNNING and len(coming.after) > 1 and host.may_be_changed
        return replace(decision, action=Action.RESIZE) if is_vague else decision
    if not host.may_be_changed:
        return resize_failed(decision, "Only dev and training hosts are changed.")
    if not coming.is_return and (why := decision.policy.why_dry_run):
        return decision.because(f"{decision.reason} It would become a {coming.type}, but {why}.")
    return replace(decision, action=Action.RESIZE)


def _report_lost_tag(decision: HostDecision) -> HostDecision:
    """Removing the tag is also how its owner keeps a borrowed type, so nothing is changed."""
    host, lost = decision.host, decision.observation.stored_next_type
    if not (lost and lost.is_return):
        return decision
    reason = f"Its tag {NEXT_TYPE} was removed, so it does not get its own type back."
    advice = f"If it should: gpu-warden resize {host.id} {lost.type}"
    return decision.with_finding(TYPE_STAYS, f"stays a {host.type}", reason, advice)


def why_too_small(decision: HostDecision) -> str:
    """Such a resize is called off, since the stop's warning promises that its files come back."""
    coming, new = next_type(decision.host), decision.observation.next_hardware
    state = decision.state
    size = sum(copy.size for copy in state.waiting_copies) if is_type_due(decision.host) else 0
    if state.warned and decision.policy.local_data is LocalData.SAVE:  # only then is its count of files fresh
        size = state.local_bytes_to_keep
    if not (coming and new) or coming.is_return or holds(new, size):
        return ""
    return f"The {format_bytes(size)} on its local disk would not fit on a {coming.type}."


def is_type_due(host: Host) -> bool:
    """If not, the action only sees to the tag."""
    return host.power is Power.STOPPED and bool(next_type(host)) and not has_left(host)


def _may_be_starting(decision: HostDecision) -> bool:
    """EC2 may also still show the type that it had before."""
    host = decision.host
    written = written_next_type(host)
    if not (written and written.is_return) or (is_borrowing(host) and _has_run(host, written)):
        return False
    return decision.now < written.at + BORROWING_TAKES


def _has_run(host: Host, borrowed: NextType) -> bool:
    stopped_before = host.is_down and host.stopped_at is not None and host.stopped_at <= borrowed.at
    return host.booted >= borrowed.at - MINUTE and not (stopped_before or host.failed_to_start)


def intend_resize(decision: HostDecision) -> HostDecision:
    """What a dearer fallback type added to a run counts against our savings."""
    host = decision.host
    coming = next_type(host)
    if not (coming and coming.own and is_type_due(host) and _has_run(host, coming)):
        return decision
    own, paid = decision.observation.own_hourly, decision.resource.hourly
    hourly = max(0, paid - own) if own and paid and host.type in decision.policy.fallback_types else 0
    evidence = {"dollars": hourly * (((host.stopped_at or decision.now) - host.booted) / HOUR)}
    reason = f"It ran as {host.type}, in place of its own {coming.own}."
    return decision.with_history(Event.RESIZED, reason, evidence, at=host.stopped_at or host.booted)


def confirm_resize(decision: HostDecision) -> HostDecision:
    host = decision.host
    decision = decision.without_finding(NOT_RESIZED)
    coming = next_type(host)
    if coming and has_left(host):
        reason = f"It has opted out, so gpu-warden cannot make it a {coming.type}."
        return decision.with_finding(TYPE_STAYS, f"stays a {host.type}", reason, how_to_change(host, coming))
    if coming and (reason := why_too_small(decision)):
        advice = f"Remove what you do not need, and ask again: gpu-warden resize {host.id} {coming.type}"
        return decision.with_finding(TYPE_STAYS, f"stays a {own_type(host)}", reason, advice)
    if not coming or coming.is_return or not is_type_due(host):
        return decision
    price = dollars(decision.observation.next_hourly, "/h")
    reason = f"It was a {host.type}, and is now a {coming.type} ({price}), as its owner asked."
    resized = replace(decision.resource, type=coming.type, hourly=decision.observation.next_hourly)
    decision = replace(decision, observation=replace(decision.observation, resource=resized))
    decision = decision.with_history(Event.RESIZED, reason, {"dollars": 0})
    return decision.with_news("resized", f"is now a {coming.type}", reason)


def resize_failed(decision: HostDecision, why: str) -> HostDecision:
    """Stored as a refusal, it would hold the next stop up for a day."""
    host = decision.host
    coming = next_type(host)
    if not coming or host.power is not Power.STOPPED:
        return decision
    reason = f"It should be a {coming.type} by now. {why}"
    return decision.with_finding(NOT_RESIZED, f"is still a {host.type}", reason, how_to_change(host, coming))


def how_to_change(host: Host, coming: NextType) -> str:
    command = f"aws ec2 modify-instance-attribute --instance-id {host.id} --instance-type Value={coming.type}"
    return f"To change it yourself, while it is stopped: {command}"


def describe_borrowing(host: Host, hourly: float | None, own_hourly: float | None) -> str:
    own = f"{own_type(host)} ({dollars(own_hourly, '/h')})"
    return f"It runs as {host.type} ({dollars(hourly, '/h')}), and is a {own} again at its next stop."
