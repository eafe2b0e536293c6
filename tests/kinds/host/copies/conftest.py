"""A host with 40 GB on its local disk, which we have copied and stopped by minute 40. A restore takes 8 minutes."""

import pytest

from gpu_warden.simulator.services.hosts.machine import Inside
from tests.kinds.host.copies.stories import DATA
from tests.stories import finish, stops


@pytest.fixture
def host(aws):
    host = aws.host(busy_until=-100, inside=Inside(local_bytes=DATA))
    aws.run(40)
    assert stops(aws, host) == [35]
    return host


@pytest.fixture
def terminated(aws):
    host = aws.host("training", inside=Inside(local_bytes=DATA))
    finish(host)
    aws.run(90)
    assert host.state == "terminated"
    return host
