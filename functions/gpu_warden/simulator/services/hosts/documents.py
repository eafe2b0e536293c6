"""What our three documents do on a simulated host, what they print, and the bucket that they copy to."""

from datetime import datetime
from itertools import count

from gpu_warden.aws.clients import tag_map
from gpu_warden.aws.names import RESTORED_AS
from gpu_warden.clock import now
from gpu_warden.core.units import SECOND
from gpu_warden.on_host.names import COPY_ENDING, NOTE_ENDING, number_of

from ..base import Json, Refused, arn, minute_of
from .machine import Copy, Inside, Machine

BOOT_NAME = "%Y%m%dT%H%M%SZ"


class S3:
    """Holds the copies of local disks. Only their addresses and tags are kept."""

    def __init__(self) -> None:
        self.objects: dict[str, dict[str, str]] = {}  # the tags at each address

    def list_objects_v2(self, request: Json) -> Json:
        bucket = f"s3://{request['Bucket']}/"
        found = (address for address in self.objects if address.startswith(bucket + request["Prefix"]))
        return {"Contents": [{"Key": address.removeprefix(bucket)} for address in found]}

    def delete_object(self, request: Json) -> Json:
        self.objects.pop(_address(request), None)
        return {}

    def put_object_tagging(self, request: Json) -> Json:
        if _address(request) not in self.objects:
            raise Refused("NoSuchKey", status=404)
        self.objects[_address(request)] = tag_map(request["Tagging"]["TagSet"])
        return {}


class Documents:
    def __init__(self, s3: S3) -> None:
        self._s3 = s3
        self._numbers = count(1)

    def check(self, machine: Machine, inside: Inside) -> Json:
        load = machine.load(minute_of(now()))
        assert load
        waiting = [copy for copy in inside.copies if not copy.done_at and copy.address.endswith(COPY_ENDING)]
        return {
            "input_seconds_ago": (now() - inside.typed_at) // SECOND if inside.typed_at else None,
            "busy": [*inside.locks, *inside.busy],
            "computing": inside.busy,
            "connections": inside.connections,
            "cpu_cores": load.cores,
            "network_mb_per_s": load.network,
            "disk_mb_per_s": load.disk,
            "local_bytes": inside.local_bytes,
            "local_cache_bytes": inside.cache_bytes,
            "local_fingerprint": None if inside.has_too_many_files else inside.fingerprint,
            "copies": [
                {"address": copy.address, "bytes": copy.size, "made": int(copy.made.timestamp()), "boot": copy.boot}
                for copy in waiting[-3:]
            ],
            "unseen": inside.unseen,
        }

    def copy_of(self, machine: Machine, inside: Inside, boot: str) -> Copy:
        """Returns the latest copy if the disk has not changed since, or else a new one."""
        size = inside.local_bytes - inside.cache_bytes
        for latest in inside.copies[-1:]:
            is_same = (latest.size, latest.files, latest.edits) == (size, inside.files, inside.local_edits)
            if is_same and latest.address in self._s3.objects:
                return latest
        address = f"s3://saved/{_arn_of(machine)}/{boot}-{next(self._numbers):08x}{COPY_ENDING}"
        return Copy(address=address, boot=boot, size=size, files=inside.files, edits=inside.local_edits)

    def end_save(self, inside: Inside, copy: Copy, boot: str, at: datetime) -> None:
        for earlier in inside.copies:
            if earlier.boot == boot:
                earlier.done_at = earlier.done_at or at
            if earlier.done_at and f"{earlier.done_at:{BOOT_NAME}}" >= boot:
                earlier.was_put_back = False
        copy.was_put_back = False
        copy.boot = boot
        copy.done_at = None
        if copy not in inside.copies:
            inside.copies.append(copy)
            self._s3.objects |= {copy.address: {}, copy.address + NOTE_ENDING: {}}

    def end_restore(self, machine: Machine, inside: Inside, numbers: str, at: datetime) -> Json:
        error = inside.restore_error
        fetched = 0
        wanted = wanted_copies(machine, inside, numbers)
        for copy in wanted:
            copy.done_at = None
        for copy in () if error else wanted:
            tags = self._s3.objects.get(copy.address)
            if tags is None or not (machine.id in copy.address or tags.get(RESTORED_AS) == _arn_of(machine)):
                error = "S3 answered AccessDenied"
                continue
            inside.local_bytes += copy.size
            inside.local_edits += copy.edits
            inside.files |= copy.files
            copy.done_at = at
            copy.was_put_back = True
            fetched += copy.size
        done = [
            {"address": copy.address, "bytes": copy.size, "at": int(copy.done_at.timestamp())}
            for copy in inside.copies[-12:]
            if copy.done_at
        ]
        given_up = [copy.address for copy in inside.copies if copy.is_given_up]
        details = {"given_up": given_up, "kept_both": inside.kept_both, "fetched_bytes": fetched, "error": error}
        return {"done": done, "error_code": inside.error_code, **details}


def wanted_copies(machine: Machine, inside: Inside, numbers: str) -> list[Copy]:
    named = [copy for copy in inside.copies if copy.was_put_back and number_of(copy.address) in numbers.split(",")]
    earlier = (copy for copy in inside.copies if copy.boot != f"{machine.booted:{BOOT_NAME}}")
    return [copy for copy in earlier if not copy.done_at or (copy in named and copy.done_at < machine.booted)]


def _arn_of(machine: Machine) -> str:
    return arn("ec2", f"instance/{machine.id}")


def _address(request: Json) -> str:
    return f"s3://{request['Bucket']}/{request['Key']}"
