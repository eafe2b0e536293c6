import os
from datetime import UTC, datetime

import pytest
from hypothesis import settings

from gpu_warden.simulator.account import SimulatedAccount

TUESDAY = datetime(2027, 1, 12, 10, tzinfo=UTC)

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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that record calls share one process with those that compare them with the roles."""
    for item in items:
        if "calls_made" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("calls"))
    items.sort(key=lambda item: item.get_closest_marker("after_the_rest") is not None)


def pytest_deselected(items):
    items[0].config.partial_run = True


@pytest.fixture(scope="session")
def calls_made():
    """Every (handler, service, operation) that any test has caused."""
    return set()


@pytest.fixture
def aws(request, calls_made):
    """A simulated account at 10:00 UTC on a Tuesday. An unexpected failure in any handler fails the test."""
    start = request.node.get_closest_marker("starts")
    with SimulatedAccount(datetime.fromisoformat(start.args[0]) if start else TUESDAY) as account:
        yield account
        calls_made.update(account.calls.counts)
        if not request.node.get_closest_marker("with_failures"):
            assert not account.metrics["Failures"], account.logs.getvalue()[-4000:]
