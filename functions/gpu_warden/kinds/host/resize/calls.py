"""Changing a stopped host's type, and the tag that says which it gets next."""

from dataclasses import replace

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import as_tags
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import NEXT_TYPE

from ..model.next_type import NextType, next_type
from .rules.changes import has_left, is_type_due
from .specs import HostSpecs


class TypeChange:
    """One request's changes to one host. `host` follows each that works."""

    def __init__(self, account: Account, host: Host) -> None:
        self._account = account
        self.host = host
        self.specs = HostSpecs(account, host)
        self._types = {host.type}  # EC2 may go on showing any that it has had
        self._tags = {host.tags.get(NEXT_TYPE), None}

    def was_overtaken(self) -> bool:
        """Reads it again. If somebody else has started or changed it, `host` becomes what they made of it."""
        fresh = next(iter(self._account.instances.by_id([self.host.id])), replace(self.host, power=Power.GONE))
        if fresh.power is Power.STOPPED and fresh.type in self._types and fresh.tags.get(NEXT_TYPE) in self._tags:
            return False
        self.host = fresh
        return True

    def set_type(self, instance_type: str) -> None:
        self._account.clients.ec2.modify_instance_attribute(
            InstanceId=self.host.id, InstanceType={"Value": instance_type}
        )
        self.host = replace(self.host, type=instance_type, vcpus=None)
        self._types.add(instance_type)

    def write(self, coming: NextType) -> None:
        tag = {NEXT_TYPE: str(coming)}
        self._account.instances.tag(self.host.id, tag)
        self.host = replace(self.host, tags={**self.host.tags, **tag})
        self._tags.add(str(coming))

    def forget(self) -> None:
        """With its value named, EC2 leaves a tag that somebody has rewritten meanwhile."""
        tags = dict(self.host.tags)
        if (written := tags.pop(NEXT_TYPE, None)) is not None:
            self._account.clients.ec2.delete_tags(Resources=[self.host.id], Tags=as_tags({NEXT_TYPE: written}))
            self.host = replace(self.host, tags=tags)

    def set_next_type(self) -> None:
        """The tag goes last, so a crash loses nothing. Its own type needs no check, since it has booted as that."""
        if coming := next_type(self.host):
            if not coming.is_return and (unfit := self.specs.why_no_boot(coming.type)):
                raise Refused(unfit.why)
            self.set_type(coming.type)
            self.forget()

    def call_off(self) -> None:
        """If it has borrowed its type, it gets its own back instead."""
        if left := (coming := next_type(self.host)) and coming.called_off():
            self.write(left)
        else:
            self.forget()

    def follow_tag(self) -> None:
        """The tag of a running host is narrowed to the type that it got."""
        coming = next_type(self.host)
        if is_type_due(self.host):
            self.set_next_type()
        elif coming and not has_left(self.host):
            self.write(coming._replace(after=[self.host.type]))
        else:
            self.forget()
