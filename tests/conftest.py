import json
import os
from datetime import UTC, datetime
from pathlib import Path

import boto3
import pytest
from hypothesis import settings

from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.organisation import SimulatedOrganisation
from tests.company import SETTINGS
from tests.loopback_host import LoopbackHost
from tests.programs import emulator, free_port
from tests.shared_clients import shared_clients

TUESDAY = datetime(2027, 1, 12, 10, tzinfo=UTC)
# These check our own stand-in for DynamoDB against a stricter one, which is too slow for all.
WITH_MOTOS_TABLE = {"aws", "engine", "test_formats.py", "test_operating.py", "test_pausing.py", "test_enroll.py"}

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CDK_DISABLE_CLI_TELEMETRY="true",
    CDK_DISABLE_VERSION_CHECK="true",
    COLUMNS="200",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def calls_made():
    """Every (handler, service, operation) that this process's tests have caused.

    `make test` collects those of all its processes in a folder, and compares them with the roles afterwards.
    """
    calls = set()
    yield calls
    if folder := os.environ.get("CALLS_MADE"):
        (Path(folder) / f"{os.getpid()}.json").write_text(json.dumps(sorted(calls)))


@pytest.fixture
def aws(request, calls_made):
    """A simulated account at 10:00 UTC on a Tuesday. An unexpected failure in any handler fails the test."""
    start = request.node.get_closest_marker("starts")
    moment = datetime.fromisoformat(start.args[0]) if start else TUESDAY
    with (
        shared_clients(),
        SimulatedAccount(moment, memory_table=WITH_MOTOS_TABLE.isdisjoint(request.path.parts)) as account,
    ):
        yield account
        calls_made.update(account.calls.counts)
        if not request.node.get_closest_marker("with_failures"):
            assert not account.metrics["Failures"], account.logs.getvalue()[-4000:]


@pytest.fixture
def company(calls_made):
    with shared_clients(), SimulatedOrganisation(TUESDAY, SETTINGS) as organisation:
        yield organisation
        for account in organisation.accounts.values():
            calls_made.update(account.calls.counts)


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    port = free_port()
    with emulator(tmp_path_factory.mktemp("s3"), port, dict(os.environ)):
        yield port


@pytest.fixture
def on_ec2(s3_port, monkeypatch):
    """Programs that the test starts are on an EC2 host. The bucket `saved` is empty."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    s3 = boto3.Session().client("s3", region_name="eu-west-1", endpoint_url=f"http://127.0.0.1:{s3_port}")
    s3.create_bucket(Bucket="saved", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    with LoopbackHost(s3_port) as host:
        host.s3 = s3
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        monkeypatch.setenv("AWS_ENDPOINT_URL", host.url)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", host.url)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        yield host
    for item in s3.list_objects_v2(Bucket="saved").get("Contents", []):
        s3.delete_object(Bucket="saved", Key=item["Key"])
    s3.delete_bucket(Bucket="saved")
