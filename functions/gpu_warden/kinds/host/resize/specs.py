"""Reading what a host needs of a type, and what types offer."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.parsing import suggest
from gpu_warden.core.tags import value_of

from .rules.fit import Limits, Needs, family_of, why_type_is_fixed, why_unfit

STACK_NAME = "aws:cloudformation:stack-name"
_SAYS_WHO_MADE_IT = ("managedby", "managed-by", "managed_by", "createdby", "provisioner")


class Unfit(NamedTuple):
    why: str  # a whole sentence
    is_any_type: bool = False


class HostSpecs:
    """It makes each call once, so use a new one for each request."""

    def __init__(self, account: Account, host: Host) -> None:
        self._account = account
        self._host = host
        self._described = cache(self._describe)
        self._limits = cache(partial(limits_of, account))

    def why_not(self, instance_type: str) -> Unfit | None:
        """For a change that has not begun."""
        host = self._host
        hardware = self._account.instance_types.hardware_of(host.type)
        fixed = why_type_is_fixed(host, hardware, self._needs()) if hardware else "EC2 would not describe its type"
        if fixed:
            return Unfit(f"Its type is not changed, because {fixed}.", is_any_type=True)
        return self.why_no_boot(instance_type)

    def why_no_boot(self, instance_type: str) -> Unfit | None:
        if not self._is_offered(instance_type):
            if not self._account.instance_types.hardware_of(instance_type):
                return Unfit(no_such_type(self._account, instance_type))
            return Unfit(f"{self._host.zone} offers no {instance_type}.")
        fault = why_unfit(self._needs(), self._limits(self._host.type), self._limits(instance_type))
        return Unfit(f"{instance_type} {fault}.") if fault else None

    def who_would_undo(self) -> str:
        """Terraform leaves no tag, but it launches with a token that names it."""
        tags = self._host.tags
        if stack := tags.get(STACK_NAME):
            return f"CloudFormation may undo this when it updates the stack {stack}. Change InstanceType there too."
        signs = [self._described().get("ClientToken", ""), *(value_of(tags, key) for key in _SAYS_WHO_MADE_IT)]
        if any("terraform" in sign for sign in signs) or value_of(tags, "terraform") == "true":
            return "Terraform's next apply would stop it and undo this. Change instance_type there too."
        return ""

    def _describe(self) -> Mapping[str, Any]:
        self._account.instances.reads.wait()
        answer = self._account.clients.ec2.describe_instances(InstanceIds=[self._host.id])
        return answer["Reservations"][0]["Instances"][0]

    def _is_offered(self, instance_type: str) -> bool:
        where = {"location": self._host.zone, "instance-type": instance_type}
        pages = self._account.clients.ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType="availability-zone", Filters=[{"Name": name, "Values": [where[name]]} for name in where]
        )
        return any(page["InstanceTypeOfferings"] for page in pages)

    def _needs(self) -> Needs:
        instance = self._described()
        interfaces = instance.get("NetworkInterfaces", [])
        attachments = [interface.get("Attachment", {}) for interface in interfaces]
        reserved = instance.get("CapacityReservationSpecification", {})
        return Needs(
            architecture=instance["Architecture"],
            boot_mode=instance.get("CurrentInstanceBootMode", ""),
            has_tpm=bool(instance.get("TpmSupport")),
            has_enclave=instance.get("EnclaveOptions", {}).get("Enabled", False),
            lacks_ena=instance.get("EnaSupport") is False,
            volumes=len(instance.get("BlockDeviceMappings", [])),
            interfaces=len(interfaces),
            network_cards=1 + max((attached.get("NetworkCardIndex", 0) for attached in attachments), default=0),
            has_efa=any(interface.get("InterfaceType", "").startswith("efa") for interface in interfaces),
            has_ena_express=any(each.get("EnaSrdSpecification", {}).get("EnaSrdEnabled") for each in attachments),
            bandwidth_weighting=instance.get("NetworkPerformanceOptions", {}).get("BandwidthWeighting", "default"),
            placement_group=instance.get("Placement", {}).get("GroupName", ""),
            is_from_marketplace=bool(instance.get("ProductCodes")),
            can_hibernate=instance.get("HibernationOptions", {}).get("Configured", False),
            targets_reservation=bool(reserved.get("CapacityReservationTarget")),
        )


def no_such_type(account: Account, instance_type: str) -> str:
    similar = account.instance_types.nvidia_types([f"{family_of(instance_type)}.*"])
    return f"{account.clients.region} has no type {instance_type}{suggest(instance_type, similar)}."


def limits_of(account: Account, instance_type: str) -> Limits:
    names: Any = [instance_type]
    (info,) = account.clients.ec2.describe_instance_types(InstanceTypes=names)["InstanceTypes"]
    network = info.get("NetworkInfo", {})
    return Limits(
        architectures=info["ProcessorInfo"]["SupportedArchitectures"],
        boot_modes=info.get("SupportedBootModes", ()),
        is_xen=info.get("Hypervisor") == "xen",
        has_tpm=info.get("NitroTpmSupport") == "supported",
        has_enclaves=info.get("NitroEnclavesSupport") == "supported",
        needs_ena=network.get("EnaSupport") == "required",
        volumes=info.get("EbsInfo", {}).get("MaximumEbsAttachments"),
        interfaces=network.get("MaximumNetworkInterfaces"),
        network_cards=network.get("MaximumNetworkCards", 1),
        has_efa=network.get("EfaSupported", False),
        has_ena_express=network.get("EnaSrdSupported", False),
        bandwidth_weightings=network.get("BandwidthWeightings", ()),
    )
