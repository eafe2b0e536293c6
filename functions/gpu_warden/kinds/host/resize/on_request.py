"""A person's request for another type: at once for a stopped host, and at its next stop for a running one."""

from dataclasses import replace

from gpu_warden.aws.account import Account
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import HOST_ROLES, NEXT_TYPE, ROLE, value_of
from gpu_warden.core.units import dollars

from ..model.next_type import NextType, next_type, own_type
from .calls import TypeChange
from .rules.changes import describe_borrowing
from .rules.fit import cautions
from .specs import HostSpecs


def check_resize(account: Account, host: Host, wanted: str) -> list[str]:
    """Returns what the change would mean, or refuses it. The type that it has already means nothing."""
    if value_of(host.tags, ROLE) not in HOST_ROLES:
        raise Refused(f"{host.label} has not opted in. To opt it in: gpu-warden enroll {host.id}")
    if host.power is Power.GONE:
        raise Refused(f"{host.label} has been terminated.")
    if wanted == host.type:
        return []
    specs = HostSpecs(account, host)
    if unfit := specs.why_not(wanted):
        raise Refused(f"{host.label} was not resized. {unfit.why}")
    return [*describe_change(account, host, wanted), *filter(None, [specs.who_would_undo()])]


def describe_change(account: Account, host: Host, wanted: str) -> list[str]:
    old, new = (account.instance_types.hardware_of(name) for name in (host.type, wanted))
    if not (old and new) or wanted == host.type:
        return []
    prices = f"{host.label} goes from {priced(account, host, host.type)} to {priced(account, host, wanted)}."
    return [prices, *cautions(host.type, old, wanted, new)]


def resize(account: Account, checked: Host, wanted: str) -> list[str]:
    """Returns what to say. The host is read again, since a question may have waited for long."""
    host = next(iter(account.instances.by_id([checked.id])), None)
    if not host or host.type != checked.type or host.power is Power.GONE:
        raise Refused(f"{checked.label} has changed meanwhile, so nothing was done.")
    change = TypeChange(account, host)
    coming = next_type(host)
    if wanted == host.type:
        change.forget()
        return [f"{host.label} stays a {wanted}" + (f", and does not become a {coming.type}." if coming else ".")]
    if host.power is Power.STOPPED:
        change.set_type(wanted)
        change.forget()
        return [f"{host.label} is now a {wanted}."]
    if not host.may_be_changed:
        raise Refused(f"gpu-warden only watches {host.label}. Stop it yourself, and run this again.")
    if wanted == own_type(host):
        change.call_off()
        return [f"{host.label} runs on, and is a {wanted} again at its next stop."]
    was, at = (coming.own, coming.at) if coming and coming.own else ("", now())
    change.write(NextType(wanted, after=[host.type], host_id=host.id, is_return=False, at=at, was=was))
    return [
        f"{host.label} runs on, and becomes a {wanted} at its next stop. Its tag {NEXT_TYPE} says so.",
        f"To call that off: gpu-warden resize {host.id} {own_type(host)}",
    ]


def as_which_type(account: Account, host: Host) -> str:
    """Returns nothing for a host that is not to get its own type back."""
    if not ((coming := next_type(host)) and coming.is_return):
        return ""
    own_hourly = account.prices.of_host(replace(host, type=own_type(host)))
    return describe_borrowing(host, account.prices.of_host(host), own_hourly)


def priced(account: Account, host: Host, instance_type: str) -> str:
    return f"{instance_type} ({dollars(account.prices.of_host(replace(host, type=instance_type)), '/h')})"
