import json

from tests.infra.on_host.machine import NEXT_BOOT, erase
from tests.infra.on_host.trees import described, grow_tree
from tests.loopback_host import ROLE_KEYS
from tests.minio import minio


def test_a_round_trip_under_the_oldest_python(machine, disk, on_ec2, tmp_path):
    grow_tree(disk)
    before = described(disk)
    with minio(tmp_path) as (url, keys):
        machine.variables["AWS_ENDPOINT_URL"] = url
        on_ec2.metadata[ROLE_KEYS] = json.dumps(keys)
        assert "error" not in machine.save()
        erase(disk)
        assert machine.restore()["error"] == ""
        assert described(disk) == before
        assert machine.save(NEXT_BOOT)["sent_bytes"] == 0
        on_ec2.metadata[ROLE_KEYS] = json.dumps(keys | {"SecretAccessKey": "another"})
        assert machine.restore()["error"] == "S3 answered SignatureDoesNotMatch"
