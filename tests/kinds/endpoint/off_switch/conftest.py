import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE
from tests.cli.conftest import cli  # noqa: F401


@pytest.fixture
def aws(aws):
    """`aws.made["DeleteEndpoint"]` has the minutes of those calls."""
    aws.schedules = {"endpoints": 5}
    aws.made = {"DeleteEndpoint": [], "CreateEndpoint": []}
    aws.calls.before.append(lambda call: aws.made.get(call.operation, []).append((now() - aws.start) // MINUTE))
    return aws
