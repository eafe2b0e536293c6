"""Every file that was written to a local disk, and whether it is still to be had."""

from collections import defaultdict
from itertools import count

from tests.stories import DISPOSABLE

BY_TEAM = {"hold": "hold", "erase": "erase"}


def wish_of(host):
    """What is to become of its local disk."""
    (tag,) = DISPOSABLE
    return host.tags.get(tag) or BY_TEAM.get(host.tags.get("team"), "save")


class Files:
    def __init__(self, aws):
        self._aws = aws
        self._numbers = count()
        self._owed = defaultdict(set)

    def write(self, host, size):
        name = f"file {next(self._numbers)}"
        host.inside.local_bytes += size
        host.inside.files |= {name}
        self._owed[host].add(name)

    def give_up(self, host):
        """Its owner stops it, or has chosen to have its disk erased."""
        if host.inside:
            self._owed[host] -= host.inside.files - self.in_copies(host)

    def in_copies(self, host):
        """Only a copy that waits would be put back."""
        waiting = (copy for copy in host.inside.copies if not copy.done_at and copy.address in self._aws.s3.objects)
        return {name for copy in waiting for name in copy.files}

    def not_on_disk(self, host):
        return self._owed[host] - host.inside.files if host.inside else set()

    def check_none_is_lost(self):
        self._aws.run_command.catch_up()
        for host in (host for host, names in self._owed.items() if names):
            volumes = set(map(host.volume_id, host.volumes))
            if host.state != "terminated" or any(
                snapshot.volume in volumes for snapshot in self._aws.ec2.snapshots.values()
            ):
                lost = self.not_on_disk(host) - self.in_copies(host)
                assert not lost, f"promise 6: {host.id} has lost {lost}"
