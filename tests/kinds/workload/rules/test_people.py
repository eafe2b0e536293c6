"""Protections, new labels, and mornings that nobody used."""

from zoneinfo import ZoneInfo

import pytest

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.signals import Point
from gpu_warden.core.tags import IDLE_AFTER, LOCAL_DISK, SNOOZE_UNTIL, owner_of
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.kinds.workload.model.annotations import most_careful, own_tags
from gpu_warden.kinds.workload.model.state import Wake, WorkloadState
from tests.kinds.workload.rules.clusters import NOON, measured, steady
from tests.kinds.workload.rules.deciding import decide, labelled

USER = "hub.jupyter.org/username"


@pytest.mark.parametrize(
    ("key", "texts", "chosen"),
    [
        (SNOOZE_UNTIL, ["2027-01-14", "2027-01-14T23:30Z"], "2027-01-14T23:30Z"),  # that day ends at 23:00 UTC
        (SNOOZE_UNTIL, ["2027-02-01", "01/02/2027"], "01/02/2027"),
        (IDLE_AFTER, ["90m", "10h", "2h"], "10h"),
        (IDLE_AFTER, ["Never", "7d"], "Never"),
        (LOCAL_DISK, ["Hold", "erase"], "Hold"),
    ],
)
def test_of_several_values_the_one_that_keeps_the_most_holds(key, texts, chosen):
    assert most_careful(((key, text) for text in texts), ZoneInfo("Europe/Berlin")) == {key: chosen}


@pytest.mark.parametrize(
    "protection",
    [
        {"labels": {"gpu-warden": "off"}},
        {"protections": ((SNOOZE_UNTIL, "2027-01-14"),)},
        {"protections": ((IDLE_AFTER, "never"),)},
        {"protections": (("gpu-warden/snoze-until", "2027-01-14"),)},
    ],
)
@pytest.mark.parametrize("node", ["gpu-0", ""], ids=["that runs", "that waits for a node"])
def test_one_pod_protects_them_all(protection, node):
    other = {"node": node, "started": NOON - DAY if node else None}
    earlier = {"snooze-until": "2027-01-01"}
    assert decide(pods=[{}, other], annotations=earlier).action is Action.WARN
    assert decide(pods=[{}, other | protection], annotations=earlier).action is Action.KEEP


@pytest.mark.parametrize(
    ("labels", "annotations", "owner"),
    [
        ({USER: "ana-40example-2ecom"}, {USER: "ana@example.com"}, "ana@example.com"),
        ({USER: "vision"}, {}, "vision"),
        ({}, {USER: "vision", "gpu-warden/owner": "speech"}, "speech"),
    ],
)
def test_a_jupyterhub_servers_user_is_its_owner(labels, annotations, owner):
    assert owner_of(own_tags(labels, annotations)) == owner


@pytest.mark.parametrize("state", [WorkloadState(), labelled("watch")], ids=["a new label", "another value"])
def test_a_window_begins_when_its_label_is_first_seen(state):
    decision = decide(state=state)
    assert decision.verdict == "quiet"
    assert decision.deadline == NOON + 2 * HOUR


@pytest.mark.parametrize(
    ("workload", "waits"),
    [
        ({"annotations": {"hours": "daily 08:00-09:00"}}, 120),
        ({"role": "inference", "annotations": {"hours": "daily 08:00-09:00"}}, 120),
        ({"kind": "Job", "role": "training", "annotations": {"max-runtime": "1h"}}, 60),
        ({"kind": "Job", "role": "training", "annotations": {"max-runtime": "12h"}}, 120),
    ],
)
def test_what_ran_before_its_namespace_was_labelled_gets_a_whole_window_for_any_cause(workload, waits):
    def after(minutes, by_namespace=True):
        state = labelled(workload.get("role", "dev"), since=NOON - minutes * MINUTE)
        return decide(state=state, by_namespace=by_namespace, **workload)

    assert after(waits - 11).action is Action.KEEP
    assert after(waits - 10).warning.deadline == NOON + 10 * MINUTE
    assert after(15, by_namespace=False).action is Action.WARN


def test_a_run_that_is_born_in_a_labelled_namespace_keeps_its_exact_max_runtime():
    started = NOON - 4 * MINUTE
    run = {"kind": "Job", "role": "training", "annotations": {"max-runtime": "30m"}, "by_namespace": True}
    first = decide(pods=[{"started": started}], state=WorkloadState(), **run)
    due = decide(pods=[{"started": started}], state=first.state, now=NOON + 16 * MINUTE, **run)
    assert due.warning.deadline == started + 30 * MINUTE


@pytest.mark.parametrize(
    ("wake", "is_woken_again"),
    [
        ({"unused_mornings": 1}, True),
        ({"unused_mornings": 2}, False),
        ({"unused_mornings": 2, "was_used": True}, True),
        ({"unused_mornings": 3, "for_hours": False}, True),
    ],
)
def test_the_third_unused_mornings_warning_promises_no_wake(wake, is_woken_again):
    woken = NOON - 2 * HOUR
    state = labelled(wake=Wake(at=woken, parked_at=NOON - DAY, **{"for_hours": True} | wake))
    decision = decide(pods=[{"started": woken}], state=state, annotations={"hours": "daily 10:00-20:00"})
    assert ("It will be woken at Wed 13 Jan 10:00" in decision.warning.advice) is is_woken_again


@pytest.mark.parametrize(("minutes", "was_used"), [(25, False), (30, True)])
def test_the_download_with_which_it_starts_is_no_use(minutes, was_used):
    woken = NOON - HOUR
    read = measured(network=[Point(at, 30 * (at < woken + minutes * MINUTE)) for at, _ in steady(0)])
    state = labelled(wake=Wake(at=woken, parked_at=NOON - DAY, for_hours=True))
    assert decide(pods=[{"started": woken}], state=state, read=read).state.wake.was_used is was_used
