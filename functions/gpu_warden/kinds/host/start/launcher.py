"""One try at starting a host: as its own type, and in a shortage as each that its owner accepts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, code_of, describe, is_lasting, was_refused
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import FALLBACK_TYPES, HOST_ROLES, read_tags

from ..model.next_type import NextType, next_type, own_type
from ..resize.calls import TypeChange
from ..resize.on_request import priced
from ..resize.rules.fit import can_stand_in, family_of
from ..resize.specs import HostSpecs
from ..stop.power import HostPower

MOST_SUGGESTED = 2
_CHANGED = "Somebody else has just started or changed it."
_SIBLINGS = {"g5": "g6", "g6": "g5"}  # their cards hold as much, and their sizes match


def is_shortage(error: Exception) -> bool:
    return code_of(error) == "InsufficientInstanceCapacity"


class _Overtaken(Refused):
    pass


class Launcher:
    """A host that does not start is left with its own type."""

    def __init__(self, account: Account, host: Host) -> None:
        self._account = account
        self._change = TypeChange(account, host)

    def start(self, fallbacks: Sequence[str], turn: int = 0) -> Host:
        """`turn` counts the starts that EC2 accepted and then had no room for. Each moves the first choice on."""
        own = self._with_next_type().type
        types = list(dict.fromkeys([own, *fallbacks]))
        first = turn % len(types)
        notes = []
        shortage: Exception | None = None
        was_short = False
        for instance_type in (*types[first:], *types[:first]):
            try:
                if instance_type == own:
                    return self._start(self._with_next_type())
                return self._start(self._borrow(self._with_gpus(instance_type), among=fallbacks))
            except _Overtaken:
                raise shortage or Refused(_CHANGED) from None
            except Refused as refusal:
                notes.append(str(refusal))
            except FAILURES as error:
                if not (is_shortage(error) or (instance_type != own and is_lasting(error))):
                    raise
                if instance_type == own:
                    shortage = error
                else:
                    was_short = was_short or is_shortage(error)
                    notes.append(f"As {instance_type}: {describe(error)}")
        host = self._with_next_type()
        assert shortage
        shortage.add_note(" ".join(dict.fromkeys(notes if was_short else [*notes, way_out(self._account, host)])))
        raise shortage

    def start_as(self, instance_type: str) -> Host:
        """Starts it as that type and no other, for this one run."""
        host = self._with_next_type()
        try:
            return self._start(host if instance_type == host.type else self._borrow(instance_type))
        except FAILURES as error:
            if was_refused(error):
                self._with_next_type()
            raise

    def _start(self, host: Host) -> Host:
        """The tag is written once more, in case another starter has just removed it."""
        self._account.service(HostPower).start(host)
        if (coming := next_type(host)) and coming.is_return:
            with suppress(*FAILURES):
                self._change.write(coming)
        return host

    def _with_next_type(self) -> Host:
        """If this fails, the host is started as it is, and the sweep reports what is left to do."""
        with suppress(Refused, *FAILURES):
            self._change.set_next_type()
        return self._change.host

    def _with_gpus(self, instance_type: str) -> str:
        hardware = self._account.instance_types.hardware_of(instance_type)
        if hardware and not hardware.gpus:
            raise Refused(f"{instance_type} has no GPU, so nothing would stop it again.")
        return instance_type

    def _borrow(self, instance_type: str, among: Sequence[str] = ()) -> Host:
        """The tag names every type that may be set, so that none looks like its owner's choice after a crash."""
        change = self._change
        host = change.host
        if not host.may_be_changed:
            raise Refused("Only dev and training hosts get their own type back, so its type is not changed.")
        if unfit := change.specs.why_not(instance_type):
            raise Refused(unfit.why)
        if change.was_overtaken():
            raise _Overtaken(_CHANGED)
        own = own_type(host)
        after = [name for name in dict.fromkeys([*among, host.type, instance_type]) if name != own]
        change.write(NextType(own, after, host.id, is_return=True, at=now()))
        change.set_type(instance_type)
        return change.host


def way_out(account: Account, host: Host) -> str:
    """For a host in a shortage that has no fallback type that could be tried."""
    if problems := read_tags(host.tags, HOST_ROLES, account.settings.timezone, now())[1]:
        return f"No other type is tried while a tag is unreadable. {problems[0].why}"
    try:
        fitting = list(islice(_stand_ins(account, host), MOST_SUGGESTED))
    except Refused as refusal:
        return f"{FALLBACK_TYPES} would not help. {refusal}"
    except FAILURES:
        return f"To have other types tried in a shortage, list them in the tag {FALLBACK_TYPES}."
    if not fitting:
        return f"Types in its tag {FALLBACK_TYPES} would be tried too, but no similar one is on offer in {host.zone}."
    prices = " and ".join(priced(account, host, name) for name in fitting)
    return f"{prices} would fit. To have them tried in a shortage, tag it {FALLBACK_TYPES} = {', '.join(fitting)}"


def _stand_ins(account: Account, host: Host) -> Iterator[str]:
    """Yields the types nearest to its own, the smallest first."""
    own = account.instance_types.hardware_of(host.type)
    family = family_of(host.type)
    patterns = [f"{family}.*", host.type.replace(family, _SIBLINGS.get(family, family), 1)]
    similar = account.instance_types.nvidia_types(patterns)
    specs = HostSpecs(account, host)
    for name in sorted(similar, key=lambda name: (similar[name].vcpus, name)):
        if own and name != host.type and can_stand_in(similar[name], own):
            unfit = specs.why_not(name)
            if unfit and unfit.is_any_type:
                raise Refused(unfit.why)
            if not unfit:
                yield name
