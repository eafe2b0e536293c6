"""MinIO on loopback. It checks signatures, tokens, checksums and conditions as S3 does."""

import base64
from contextlib import contextmanager

import boto3

from gpu_warden.on_host.names import COPY_KEY_ALIAS
from tests.programs import TOOLS, free_port, is_listening, needed, running, until


@contextmanager
def minio(folder):
    """With the bucket `saved`. Gives its URL, and a role's keys as instance metadata has them."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    variables = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": "test-user",
        "MINIO_ROOT_PASSWORD": "test-password",
        "MINIO_REGION": "eu-west-1",
        "MINIO_KMS_SECRET_KEY": f"{COPY_KEY_ALIAS}:{base64.b64encode(bytes(32)).decode()}",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CI_CD": "on",  # or it refuses a folder on the root volume
    }
    command = [needed(TOOLS / "minio/bin/minio"), "server", "--address", f"127.0.0.1:{port}", folder / "minio"]
    with running(command, env=variables):
        until(lambda: is_listening(port))
        session = boto3.Session("test-user", "test-password", region_name="eu-west-1")
        session.client("s3", endpoint_url=url).create_bucket(Bucket="saved")
        sts = session.client("sts", endpoint_url=url)
        given = sts.assume_role(RoleArn="arn:aws:iam::1:role/gpu-host", RoleSessionName="host")["Credentials"]
        yield url, {name: given[name] for name in ("AccessKeyId", "SecretAccessKey")} | {"Token": given["SessionToken"]}
