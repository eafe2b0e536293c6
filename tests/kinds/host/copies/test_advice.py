"""The advice after a failed copy or restore follows its code, whatever words its message has."""

import errno
import json
import os

import pytest

from gpu_warden.kinds.host.disk.rules.putting_back import how_to_get_them
from gpu_warden.on_host.copies.local_files import measure
from gpu_warden.on_host.instance_store import LocalDisk
from gpu_warden.on_host.names import Fault
from gpu_warden.simulator.services.hosts.machine import Inside
from tests.stories import said, stops

DELETE = "delete files"
MISLEADING = "the S3 role changed"


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (Fault.S3, "a way to reach S3"),
        (Fault.NO_ROLE, "GpuWardenHostPolicyArn"),
        (Fault.METADATA, "instance metadata service"),
        (Fault.FILES_CHANGED, "End the program that writes there"),
        (Fault.UNREADABLE_DISK, "`dmesg`"),
        (Fault.OTHER, "GNU tar"),
        ("of a later release", "GNU tar"),
    ],
)
def test_a_failed_copy_gets_the_advice_of_its_code(aws, code, advice):
    host = aws.host(busy_until=-100, inside=Inside(local_bytes=10**9, save_error=MISLEADING, error_code=code))
    aws.run(30)
    assert advice in said(aws, host.id)
    assert DELETE not in said(aws, host.id)
    assert stops(aws, host) == []


@pytest.mark.parametrize(("error", "is_told_to_delete"), [("", True), ("Input/output error", False)])
def test_only_a_disk_with_too_many_files_is_told_to_delete_some(aws, error, is_told_to_delete):
    answer = {"input_seconds_ago": None, "busy": [], "connections": 0, "local_bytes": 10**9, "local_unknown": error}
    host = aws.host(busy_until=-100, inside=Inside(prints=json.dumps(answer)))
    aws.run(10)
    assert (DELETE in said(aws, host.id)) is is_told_to_delete
    assert error in said(aws, host.id)
    assert stops(aws, host) == []


@pytest.mark.parametrize(
    ("error", "reported"), [(TimeoutError(), ""), (OSError(errno.EIO, "Bad disk"), "[Errno 5] Bad disk")]
)
def test_the_check_tells_a_disk_that_fails_from_one_that_takes_too_long(tmp_path, monkeypatch, error, reported):
    def fail(path):
        raise error

    disk = LocalDisk(**dict.fromkeys(LocalDisk._fields, ()))._replace(mounts=[str(tmp_path)])
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", fail)
        measured = measure(disk, skip=[], note=None)
    assert measured.error == reported
    assert measured.fingerprint is None


@pytest.mark.parametrize(
    ("code", "advice"),
    [(Fault.NOT_MOUNTED, "Format the local disk"), (Fault.NOT_OPTED_IN, "They come back"), (Fault.S3, "To fetch them")],
)
def test_files_that_are_not_back_get_the_advice_of_their_code(code, advice):
    assert how_to_get_them(code.value).startswith(advice)
