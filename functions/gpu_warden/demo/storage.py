"""The storage that the demo's teams have left lying around. Only the audit reads it."""

from gpu_warden.aws.clients import as_tags
from gpu_warden.core.units import DAY
from gpu_warden.simulator.account import SimulatedAccount


def litter(aws: SimulatedAccount) -> None:
    def tags(name: str, team: str) -> dict[str, object]:
        return {"Tags": as_tags({"Name": name, "team": team})}

    loose = {"VolumeId": "vol-0a41c7e09b2d53f68", "VolumeType": "gp3", "Size": 2000, "Iops": 3000, "State": "available"}
    fast = {"VolumeId": "vol-0b93d5f21c7e48a06", "VolumeType": "io1", "Size": 500, "Iops": 6000, "State": "in-use"}
    aws.ec2.other_volumes += [loose | tags("imagenet-copy", "vision"), fast | tags("tokenised-corpus", "language")]
    old = {"SnapshotId": "snap-0c27e8b4f5a19d630", "VolumeId": "vol-0d6f1a83e92c47b55", "VolumeSize": 1000}
    taken = {"State": "completed", "StartTime": aws.start - 200 * DAY}
    aws.ec2.other_snapshots.append(old | taken | tags("gpu-box-before-upgrade", "vision"))
