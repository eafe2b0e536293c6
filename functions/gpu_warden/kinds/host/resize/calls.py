"""Changing a stopped host's type, and the tag that says which it gets next."""

from dataclasses import replace

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import as_tags
from gpu_warden.core.facts.ec2 import Host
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

    def set_type(self, instance_type: str) -> None:
        self._account.clients.ec2.modify_instance_attribute(
            InstanceId=self.host.id, InstanceType={"Value": instance_type}
        )
        self.host = replace(self.host, type=instance_type, vcpus=None)

    def write(self, coming: NextType) -> None:
        tag = {NEXT_TYPE: str(coming)}
        self._account.instances.tag(self.host.id, tag)
        self.host = replace(self.host, tags={**self.host.tags, **tag})

    def forget(self) -> None:
        """With its value named, EC2 leaves a tag that somebody has rewritten meanwhile."""
        tags = dict(self.host.tags)
        if (written := tags.pop(NEXT_TYPE, None)) is not None:
            self._account.clients.ec2.delete_tags(Resources=[self.host.id], Tags=as_tags({NEXT_TYPE: written}))
            self.host = replace(self.host, tags=tags)

    def set_next_type(self) -> None:
        if coming := next_type(self.host):
            if unfit := self.specs.why_no_boot(coming.type):
                raise Refused(unfit.why)
            self.set_type(coming.type)

    def follow_tag(self) -> None:
        """The tag goes last, so a crash loses nothing. That of a running host is narrowed to the type that it got."""
        coming = next_type(self.host)
        if is_type_due(self.host):
            self.set_next_type()
        elif coming and not has_left(self.host):
            self.write(coming._replace(after=[self.host.type]))
            return
        self.forget()
