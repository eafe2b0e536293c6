"""The rights that deleting expired snapshots needs."""

from gpu_warden.aws.access import SNAPSHOTS, Access, Never, allow
from gpu_warden.aws.snapshots import SNAPSHOT_OF
from gpu_warden.core.settings import Settings


def access(settings: Settings) -> Access:
    ours = {f"aws:ResourceTag/{SNAPSHOT_OF}": "false"}
    delete = allow("ec2", "DeleteSnapshot", SNAPSHOTS, to="delete its own snapshots", Null=ours)
    return Access({"sweep": [delete, Never("delete other snapshots", "ec2:DeleteSnapshot", SNAPSHOTS)]})
