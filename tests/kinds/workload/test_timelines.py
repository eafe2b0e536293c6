"""When a workload is parked, and when it is not."""

import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import HOUR, MINUTE, iso
from tests.kinds.workload.stories import CHAT, CLUSTER, UNTIL_11, add, parks, seen_labelled, times_of
from tests.stories import said, told

JOB = "workload/research/ml/Job/chat"


@pytest.mark.parametrize(
    ("annotations", "minute"),
    [
        ({}, 150),
        ({"idle_after": " 45 Minutes "}, 75),
        ({"idle_after": "6h"}, 390),  # longer than the readings go back
        ({"idle_after": "never", "hours": UNTIL_11}, None),
        ({"hours": UNTIL_11}, 60),
        ({"snooze_until": "2027-01-12T14:00"}, 250),
    ],
)
def test_it_is_parked_one_window_after_its_last_work(aws, cluster, annotations, minute):
    chat = add(cluster, **annotations)
    chat.work(80, since=aws.at(-60))
    chat.work(0, since=aws.at(30))
    aws.run(420)
    assert parks(aws) == ([minute] if minute else [])


def test_looks_half_an_hour_apart_are_enough(aws, cluster):
    add(cluster, idle_after="4h")
    aws.schedules = {"clusters": 30}
    aws.run(300)
    assert parks(aws) == [150]


def test_a_long_window_begins_again_after_time_that_nobody_saw(aws, cluster):
    chat = add(cluster, idle_after="6h")
    chat.work(80, since=aws.at(30))
    chat.work(0, since=aws.at(40))
    aws.run(10)
    aws.wait(300)
    aws.run(600)
    assert parks(aws) == [535]


@pytest.mark.parametrize(("percent", "minute"), [(40, 125), (None, 135)], ids=["work", "a gap"])
def test_anything_but_quiet_during_the_warning_calls_the_park_off(aws, cluster, percent, minute):
    chat = add(cluster)
    chat.work(percent, since=aws.at(2))
    chat.work(0, since=aws.at(4 if percent else 12))
    aws.run(200)
    assert parks(aws) == [minute]


def test_a_pod_that_has_gone_may_have_been_the_one_that_worked(aws, cluster):
    chat = add(cluster)
    cluster.change(chat, {"spec": {"replicas": 2}}, by="kubectl")
    aws.run(31)
    cluster.change(chat, {"spec": {"replicas": 1}}, by="kubectl")
    aws.run(200)
    assert parks(aws) == [155]


def test_nothing_is_parked_until_slack_has_taken_the_warning(aws, cluster):
    add(cluster)
    aws.slack.status = 503
    aws.run(30)
    aws.slack.status = 200
    aws.run(60)
    assert parks(aws) == [40]


def test_max_runtime_ends_a_run_that_works_begins_anew_at_a_wake_and_earns_nothing(aws, cluster, cli):
    add(cluster, "training", "Job", age=HOUR, max_runtime="90m").work(95, since=aws.at(-60))
    aws.run(61)
    assert "even if it is working" in said(aws, JOB)
    cli("start", "--stopped-since", "1h", "--yes")
    aws.run(200)
    assert parks(aws, JOB) == [30, 155]
    assert [cli("savings", "--json").data[key] for key in ("gross", "freed_gpu_hours")] == [0, 0]


def test_a_server_without_hours_is_never_parked(aws, cluster, cli):
    add(cluster, "inference")
    aws.run(60)
    assert (parks(aws), "and it has none" in cli("explain", "chat").out) == ([], True)


def test_the_cap_counts_parks(aws, cluster):
    aws.deploy(CLUSTER + "max_actions_per_sweep = 2")
    idle = [add(cluster, name=f"idle-{number}") for number in range(3)]
    aws.run(11)
    assert sum(workload.wanted for workload in idle) == 1


def test_what_starts_outside_its_hours_gets_its_whole_window(aws, cluster):
    add(cluster, hours="daily 08:00-09:00", age=10 * MINUTE)
    aws.run(150)
    assert parks(aws) == [110]


def test_a_server_that_is_used_now_and_then_at_night_is_not_warned_each_time(aws, cluster):
    chat = add(cluster, "inference", hours=UNTIL_11)
    for minute in range(0, 480, 15):
        chat.work(30, since=aws.at(minute))
        chat.work(0, since=aws.at(minute + 1))
    aws.run(480)
    assert (parks(aws), len(told(aws, CHAT)) <= 2) == ([], True)


def test_a_long_window_ends_though_the_owner_is_newer_than_its_pods(aws, cluster):
    add(cluster, idle_after="4h").item["metadata"]["creationTimestamp"] = "2027-01-12T09:00:00Z"
    aws.run(130)
    assert parks(aws) == [115]


def test_a_run_that_is_resumed_while_its_old_pod_ends_gets_its_whole_max_runtime(aws, cluster):
    job = add(cluster, "training", "Job", max_runtime="1h")
    job.work(95, since=aws.at(-60))
    old_pod = job.pods[0]
    aws.run(11)
    cluster.change(job, {"spec": {"suspend": False}}, by="kubectl")
    job.pods.append(old_pod)  # until the next look has seen it
    aws.run(80)
    assert parks(aws, JOB) == [10, 75]


def test_a_pod_without_gpu_readings_is_never_idle(aws, cluster, cli):
    add(cluster).work(None, since=aws.start - 5 * HOUR)
    aws.run(200)
    assert (told(aws, CHAT), cli("status", "--json").data["resources"][0]["verdict"]) == ([], "unknown")


@pytest.mark.parametrize(
    ("role", "age"),
    [("training", 2 * HOUR), ("training", HOUR), (None, 2 * HOUR)],
    ids=["after a warning", "before one", "the first had not opted in"],
)
def test_a_job_that_is_submitted_again_inherits_no_runtime_and_no_warning(aws, cluster, role, age):
    first = add(cluster, role, "Job", age=age, max_runtime="2h")
    first.work(95, since=aws.at(-120))
    aws.run(4)
    cluster.workloads.remove(first)
    second = add(cluster, "training", "Job", age=0 * MINUTE, max_runtime="2h")
    second.item["metadata"]["creationTimestamp"] = first.pods[0]["metadata"]["deletionTimestamp"] = iso(now())
    second.work(95, since=now())
    second.pods += first.pods  # for one look
    aws.run(6)
    second.pods.pop()
    aws.run(140)
    assert parks(aws, JOB) == [125]


@pytest.mark.parametrize("is_replaced", [True, False], ids=["in place of one with its name", "beside the others"])
def test_a_new_pod_that_still_waits_for_a_node_calls_the_park_off(aws, cluster, is_replaced):
    chat = cluster.add("ml/Deployment/chat", {"gpu-warden": "dev"}, {}, started=aws.at(-600), replicas=2)
    seen_labelled(CHAT, "dev", since=aws.at(-600))
    second = chat.pods[1] if is_replaced else chat.pods.pop()
    aws.run(3)
    chat.pods[1:] = [second]
    del chat.pods[1]["spec"]["nodeName"]
    chat.pods[1]["status"] = {"phase": "Pending"}
    aws.run(60)
    assert (parks(aws), times_of(aws, "cancelled")) == ([], [5])


@pytest.mark.parametrize("labelled", ["itself", "namespace"])
def test_a_list_that_fails_once_does_not_forget_a_pod_that_has_gone(aws, cluster, labelled):
    ray = add(cluster, "dev" if labelled == "itself" else None, "RayCluster")
    ray.item["metadata"]["creationTimestamp"] = iso(aws.at(-2000))
    cluster.namespaces["ml"]["metadata"]["labels"] = {"gpu-warden": "dev"} if labelled == "namespace" else {}
    cluster.change(ray, {"spec": {"replicas": 2}}, by="kubectl")
    aws.run(29)
    cluster.change(ray, {"spec": {"replicas": 1}}, by="kubectl")
    aws.run(33)
    aws.calls.refuse("GetObjects", "down", naming="rayclusters", status=500)
    aws.run(37)
    aws.calls.before.clear()
    aws.run(200)
    assert parks(aws, "workload/research/ml/RayCluster/chat") == [150]


def test_an_edit_that_makes_no_pod_begins_the_window_again(aws, cluster):
    chat = add(cluster)
    aws.run(3)
    cluster.change(chat, {"spec": {"template": "with an image that a quota keeps from starting"}}, by="kubectl")
    aws.run(140)
    assert parks(aws) == [125]


@pytest.mark.parametrize("resumed_at", [3, 6], ids=["between two looks", "after a look saw its pod ending"])
def test_a_run_without_a_start_time_that_a_person_resumes_gets_its_whole_max_runtime(aws, cluster, resumed_at):
    run = add(cluster, "training", "JobSet", age=HOUR, max_runtime="1h")
    run.work(95, since=aws.at(-60))
    (old_pod,) = run.pods
    aws.run(2)
    cluster.change(run, {"spec": {"suspend": True}}, by="kubectl")
    old_pod["metadata"]["deletionTimestamp"] = iso(now())
    run.pods.append(old_pod)
    aws.run(resumed_at)
    run.pods.clear()
    cluster.change(run, {"spec": {"suspend": False}}, by="kubectl")
    aws.run(90)
    assert parks(aws, "workload/research/ml/JobSet/chat") == [65 if resumed_at == 3 else 70]


def test_a_run_that_grows_keeps_its_max_runtime(aws, cluster):
    ray = add(cluster, "training", "RayCluster", age=30 * MINUTE, max_runtime="1h")
    ray.work(95, since=aws.at(-60))
    aws.run(12)
    cluster.change(ray, {"spec": {"replicas": 2}}, by="ray-autoscaler")
    aws.run(60)
    assert parks(aws, "workload/research/ml/RayCluster/chat") == [30]


def test_a_long_window_begins_again_after_an_opt_out(aws, cluster):
    labels = add(cluster, idle_after="4h").item["metadata"]["labels"]
    for minute, role in ((60, "off"), (91, "dev")):
        aws.run(minute)
        labels["gpu-warden"] = role
    aws.run(340)
    assert parks(aws) == [335]
