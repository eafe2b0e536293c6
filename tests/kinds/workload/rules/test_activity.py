from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_warden.core.facts.signals import Point
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.kinds.workload.findings.workloads import workloads_of
from tests.kinds.workload.rules.clusters import NOON, STEP, cluster_with, node, pod, readings


def verdict(*pods, settings="", **more):
    (workload,) = workloads_of(cluster_with(*pods, **more), parse_settings(settings))
    return workload.activity.verdict


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (readings(4.9), "idle"),
        (readings(5), "working"),
        (readings(ago_2=90), "quiet"),
        (readings(ago_24=90), "quiet"),
        (readings(ago_25=90), "idle"),
        (readings(ago_1=None), "unknown"),
        (readings(ago_24=None), "unknown"),
        (readings(90, ago_9=None), "working"),
        (replace(readings(), cpu=[Point(NOON - STEP, 2)]), "working"),
        (replace(readings(), cpu=[Point(NOON - HOUR, 2)]), "quiet"),
        (replace(readings(), is_shared=True), "unknown"),
        (None, "unknown"),
    ],
)
def test_verdicts(read, expected):
    assert verdict(pod(), read={"train": read}) == expected


def test_the_window_counts_from_the_newest_pods_start_and_is_a_setting():
    pods = pod("old", owner="train"), pod("new", owner="train", started=NOON - 119 * MINUTE)
    assert verdict(*pods) == "quiet"
    assert verdict(*pods, settings='workloads.idle_after = "90m"') == "idle"


def test_a_shared_gpu_or_a_pod_that_has_not_started_is_unknown():
    assert verdict(pod(is_shared=True)) == verdict(pod(), nodes=[node(is_shared=True)]) == "unknown"
    assert verdict(pod(started=None)) == "unknown"


@given(st.integers(1, 4), st.integers(1, 24), st.sampled_from([None, 5, 100]))
def test_one_gap_or_peak_in_any_pod_at_any_time_in_the_window_is_never_idle(count, ago, value):
    pods = [pod(str(number), owner="train") for number in range(count)]
    assert verdict(*pods, read={str(count - 1): readings(**{f"ago_{ago}": value})}) != "idle"


def test_a_slice_costs_its_part_of_a_card_and_an_unpriced_node_leaves_the_price_unknown():
    pods = pod("slice", cards=2 / 7), pod("a", owner="wide"), pod("b", owner="wide", node="other")
    found = workloads_of(cluster_with(*pods, nodes=[node(), node("other", hourly=None)]), Settings())
    assert {workload.owner.name: workload.resource.hourly for workload in found} == {
        "slice": pytest.approx(4 / 7),
        "wide": None,
    }
