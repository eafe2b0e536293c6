import time

import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE
from gpu_warden.simulator.account import SimulatedAccount
from tests.conftest import TUESDAY
from tests.stories import stops, warnings


@pytest.fixture
def aws():
    with SimulatedAccount(TUESDAY, "max_actions_per_sweep = 1000", memory_table=True) as account:
        yield account
        assert not account.metrics["Failures"]


def test_a_working_host_is_skipped_but_never_for_long_past_a_tag_change_or_past_its_warning(aws):
    busy, edited, *_ = (aws.host(busy_until=999) for _ in range(110))
    brief = aws.host(busy_until=1, tags={"gpu-warden:idle-after": "25m"})
    read = {busy: [], edited: []}

    def note(call):
        for host in read if call.operation == "GetMetricData" and "utilization_gpu" in str(call.request) else ():
            read[host] += [(now() - aws.start) // MINUTE // 5 * 5] * (host.id in repr(call.request))

    aws.calls.before.append(note)
    aws.run(12)
    edited.tags["gpu-warden:idle-after"] = "2h"
    aws.run(61)
    assert (read[busy], read[edited]) == ([0, 30, 60], [0, 15, 45])
    assert (warnings(aws, brief), stops(aws, brief)) == ([20], [30])


def test_a_sweep_that_nears_its_limit_stops_cleanly_says_so_and_later_ones_reach_the_rest(aws):
    hosts = [aws.host(busy_until=-100) for _ in range(150)]
    aws.calls.before.append(lambda _: time.sleep(0.05))
    for minute in range(0, 40, 5):
        aws.wait(minute)
        aws.invoke("sweep", seconds=60)
        assert (now() - aws.at(minute)).total_seconds() < 60
    assert "Out of time" in aws.logs.getvalue()
    assert all(len(stops(aws, host)) == len(warnings(aws, host)) == 1 for host in hosts)
