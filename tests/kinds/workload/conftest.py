import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.kinds.workload.stories import CLUSTER


@pytest.fixture
def cluster(aws):
    aws.deploy(CLUSTER)
    aws.schedules = {"clusters": 5}
    return aws.cluster()
