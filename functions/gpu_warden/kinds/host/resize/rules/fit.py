"""Whether a host could boot as another type. EC2 accepts types on which it cannot."""

from collections.abc import Collection
from dataclasses import dataclass

from gpu_warden.core.facts.ec2 import DEDICATED_HOST, Hardware, Host, manager_of
from gpu_warden.core.money.own_cost import GIGABYTE

_STAY_IN_S3 = "Files that do not fit stay in their copy in S3."


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a host asks of any type."""

    architecture: str
    boot_mode: str = ""
    has_tpm: bool = False
    has_enclave: bool = False
    lacks_ena: bool = False
    volumes: int = 1
    interfaces: int = 1
    network_cards: int = 1
    has_efa: bool = False
    has_ena_express: bool = False
    bandwidth_weighting: str = "default"

    # With any of these, its type is left as it is.
    placement_group: str = ""
    is_from_marketplace: bool = False
    can_hibernate: bool = False
    targets_reservation: bool = False


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a type offers. A limit that EC2 does not state is None."""

    architectures: Collection[str]
    boot_modes: Collection[str] = ()
    is_xen: bool = False
    has_tpm: bool = False
    has_enclaves: bool = False
    needs_ena: bool = False
    volumes: int | None = None
    interfaces: int | None = None
    network_cards: int = 1
    has_efa: bool = False
    has_ena_express: bool = False
    bandwidth_weightings: Collection[str] = ()


def why_unfit(needs: Needs, own: Limits, new: Limits) -> str:
    """The answer follows the new type's name."""
    boot_modes = new.boot_modes or [needs.boot_mode]
    weighting = needs.bandwidth_weighting
    faults = {
        f"cannot run an {needs.architecture} system": needs.architecture not in new.architectures,
        f"cannot boot by {needs.boot_mode}": needs.boot_mode and needs.boot_mode not in boot_modes,
        "has no TPM": needs.has_tpm and not new.has_tpm,
        "cannot run an enclave": needs.has_enclave and not new.has_enclaves,
        "needs the ENA driver": needs.lacks_ena and new.needs_ena,
        "needs drivers that a host on Xen may lack": own.is_xen and not new.is_xen,
        f"takes at most {new.volumes} volumes": new.volumes is not None and needs.volumes > new.volumes,
        "takes fewer network interfaces": new.interfaces is not None and needs.interfaces > new.interfaces,
        "has fewer network cards": needs.network_cards > new.network_cards,
        "has no EFA": needs.has_efa and not new.has_efa,
        "has no ENA Express": needs.has_ena_express and not new.has_ena_express,
        "lacks the host's bandwidth weighting": weighting not in ("default", *new.bandwidth_weightings),
    }
    return next((fault for fault, applies in faults.items() if applies), "")


def why_type_is_fixed(host: Host, hardware: Hardware, needs: Needs) -> str:
    """Why no change of its type is begun."""
    causes = {
        "it is a Spot instance": host.is_spot,
        f"it belongs to {manager_of(host)}": manager_of(host),
        f"it runs in {host.prepaid}": host.prepaid == DEDICATED_HOST,
        "it is tied to a Capacity Reservation": needs.targets_reservation,
        "it is in a placement group": needs.placement_group,
        "the seller of its Marketplace image chooses the types": needs.is_from_marketplace,
        "it is set up to hibernate": needs.can_hibernate,
        "its CPU options would be reset": host.vcpus not in (None, hardware.vcpus),
    }
    return next((cause for cause, applies in causes.items() if applies), "")


def family_of(instance_type: str) -> str:
    return instance_type.partition(".")[0]


def can_stand_in(new: Hardware, own: Hardware) -> bool:
    """Whether it has as many cards, and no less of anything."""
    has_room = new.gpu_memory_mb >= own.gpu_memory_mb and new.memory_mb >= own.memory_mb and new.vcpus >= own.vcpus
    return has_room and new.gpus == own.gpus


def holds(new: Hardware, local_bytes: int) -> bool:
    """A disk of unknown size is taken to."""
    return not local_bytes or (new.has_local_disk and local_bytes <= (new.local_disk_gb * GIGABYTE or local_bytes))


def cautions(old_type: str, old: Hardware, new_type: str, new: Hardware) -> list[str]:
    """What does not keep it from booting, but its owner should know."""
    has_other_cards = new.gpus and family_of(new_type) != family_of(old_type)
    shrinks = 0 < new.local_disk_gb < old.local_disk_gb
    sentences = {
        f"{new_type} has no GPU, so gpu-warden does not stop it.": not new.gpus,
        f"Its driver must know the {new.model}, or it boots without a GPU.": has_other_cards,
        f"Its local disk shrinks from {old.local_disk_gb:,} to {new.local_disk_gb:,} GB. {_STAY_IN_S3}": shrinks,
        f"{new_type} has no local disk. {_STAY_IN_S3}": old.has_local_disk and not new.has_local_disk,
    }
    return [sentence for sentence, applies in sentences.items() if applies]
