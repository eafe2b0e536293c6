"""MinIO checks signatures, tokens, checksums and conditions as S3 does."""

import base64
import json

import boto3
import pytest

from gpu_warden.on_host.names import COPY_KEY_ALIAS
from tests.infra.on_host.machine import NEXT_BOOT, erase
from tests.infra.on_host.trees import described, grow_tree
from tests.programs import TOOLS, free_port, is_listening, needed, running, until

ROLE = "meta-data/iam/security-credentials/gpu-host"


@pytest.fixture
def keys(on_ec2, tmp_path, monkeypatch):
    """The host's role, with which its programs now reach MinIO directly."""
    port = free_port()
    variables = {
        "HOME": str(tmp_path),
        "MINIO_ROOT_USER": "test-user",
        "MINIO_ROOT_PASSWORD": "test-password",
        "MINIO_REGION": "eu-west-1",
        "MINIO_KMS_SECRET_KEY": f"{COPY_KEY_ALIAS}:{base64.b64encode(bytes(32)).decode()}",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CI_CD": "on",  # or it refuses a folder on the root volume
    }
    command = [needed(TOOLS / "minio/bin/minio"), "server", "--address", f"127.0.0.1:{port}", tmp_path / "minio"]
    with running(command, env=variables):
        until(lambda: is_listening(port))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        session = boto3.Session("test-user", "test-password", region_name="eu-west-1")
        session.client("s3").create_bucket(Bucket="saved")
        given = session.client("sts").assume_role(RoleArn="arn:aws:iam::1:role/gpu-host", RoleSessionName="host")
        role = {name: given["Credentials"][name] for name in ("AccessKeyId", "SecretAccessKey")}
        role["Token"] = given["Credentials"]["SessionToken"]
        on_ec2.metadata[ROLE] = json.dumps(role)
        yield role


def test_a_round_trip_under_the_oldest_python(machine, disk, on_ec2, keys):
    grow_tree(disk)
    before = described(disk)
    saved = machine.save()
    assert "error" not in saved
    erase(disk)
    assert machine.restore()["error"] == ""
    assert described(disk) == before
    assert machine.save(NEXT_BOOT)["sent_bytes"] == 0
    on_ec2.metadata[ROLE] = json.dumps(keys | {"SecretAccessKey": "another"})
    assert machine.restore()["error"] == "S3 answered SignatureDoesNotMatch"
