import pytest

from gpu_warden.core.facts.signals import Activity, Series, activity_signals, gpu_signal
from gpu_warden.core.settings import Idle
from gpu_warden.core.stopping.idleness import Edge, Quiet, Unknown, idle_since
from gpu_warden.core.units import MINUTE
from tests.core.builders import at, points

SINCE_BOOT = Quiet(since=at("09:00"), edge=Edge.BOOT)


def minutes(start="09:00", end="10:00", *, values=None, every=1):
    return points(start=at(start), end=at(end), period=every * MINUTE, values=values)


def judge_gpu(readings, *, since="08:00", **flaws):
    signal = gpu_signal(Series(since=at(since), points=readings, **flaws), Idle())
    return idle_since([signal], started=at("09:00"), now=at("10:00"))


def judge_activity(*, now="10:00", **readings):
    activity = Activity(since=at("08:00"), **{"cpu": minutes(every=5), **readings})
    return idle_since(activity_signals(activity, Idle()), started=at("09:00"), now=at(now))


@pytest.mark.parametrize(("percent", "since"), [(4.9, "09:00"), (5, "09:31")])
def test_one_gpu_minute_at_five_percent_restarts_the_window(percent, since):
    assert judge_gpu(minutes(values={"09:30": percent})).since == at(since)


@pytest.mark.parametrize(("signal", "threshold"), [("cpu", 0.75), ("network", 0.5), ("disk", 2)])
def test_cpu_network_and_disk_each_have_a_veto(signal, threshold):
    assert judge_activity(**{signal: minutes(every=5, values={"09:30": threshold})}).since == at("09:35")
    assert judge_activity(**{signal: minutes(every=5, values={"09:30": threshold - 0.01})}) == SINCE_BOOT


def test_work_in_the_newest_point_is_taken_to_be_going_on():
    assert judge_gpu(minutes(end="09:57", values={"09:56": 90})).busy_now
    assert not judge_gpu(minutes(end="09:57", values={"09:55": 90})).busy_now


def test_the_window_begins_no_earlier_than_the_boot_or_the_readings():
    assert judge_gpu(minutes(start="08:00", values={"08:30": 90})) == SINCE_BOOT
    assert judge_gpu(minutes(start="09:45"), since="09:45") == Quiet(since=at("09:45"), edge=Edge.HORIZON)
    assert judge_gpu(minutes(start="09:20")) == Quiet(since=at("09:20"), edge=Edge.BOOT)


def test_gpu_readings_are_stale_after_five_minutes():
    assert judge_gpu(minutes(end="09:55")) == SINCE_BOOT
    assert judge_gpu(minutes(end="09:54")) == Unknown("its GPU metrics ended 6m ago")


def test_cpu_readings_are_stale_after_fifteen_minutes():
    assert judge_activity(now="10:15") == SINCE_BOOT
    assert judge_activity(now="10:16") == Unknown("its CPU metrics ended 16m ago")


def test_a_gap_of_over_five_minutes_restarts_the_window():
    assert judge_gpu(minutes(end="09:30") + minutes(start="09:35")) == SINCE_BOOT
    assert judge_gpu(minutes(end="09:30") + minutes(start="09:36")) == Quiet(since=at("09:36"), edge=Edge.GAP)


def test_minutes_in_which_a_card_did_not_report_are_a_gap():
    partial = {point.at for point in minutes(start="09:30", end="09:40")}
    assert judge_gpu(minutes(), partial=partial) == Quiet(since=at("09:40"), edge=Edge.GAP)


def test_only_the_very_newest_minute_may_still_lack_a_card():
    assert judge_gpu(minutes(), partial={at("09:59")}) == SINCE_BOOT
    assert judge_gpu(minutes(), partial={at("09:58"), at("09:59")}) == Unknown("not all of its GPUs send metrics")


def test_no_readings_from_this_boot_or_a_failed_query_is_unknown():
    assert judge_gpu(minutes(start="08:00", end="09:00")) == Unknown("no GPU metrics are arriving")
    assert judge_gpu(minutes(), failed=True) == Unknown("the query for its GPU metrics failed")


def test_work_in_a_signal_that_fell_silent_long_ago_is_over():
    assert not judge_activity(disk=minutes(end="09:30", every=5, values={"09:25": 50})).busy_now
