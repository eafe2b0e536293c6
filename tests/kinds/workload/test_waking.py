"""What becomes of a park: when it is woken, undone, or left as it is."""

import re

import pytest

from gpu_warden.core.units import HOUR
from tests.kinds.endpoint.stories import delete_stack
from tests.kinds.workload.stories import CHAT, CLUSTER, OPENING, UNTIL_11, add, parks, scan_at, times_of
from tests.stories import pause, posted, said, told


def test_a_morning_wake_gets_its_grace_and_stop_only_hours_wake_nothing(aws, cluster):
    add(cluster, hours="daily 09:00-17:00", idle_after="30m")
    asleep = add(cluster, name="asleep", hours=f"{UNTIL_11} stop-only")
    aws.run(15)
    aws.wait(OPENING)
    aws.run(OPENING + 180)
    assert (parks(aws), asleep.wanted) == ([10, OPENING + 130], 0)


def test_a_server_that_is_woken_by_hand_stays_up_until_its_hours_next_close(aws, cluster):
    chat = add(cluster, "inference", hours=UNTIL_11)
    aws.run(90)
    cluster.change(chat, {"spec": {"replicas": 1}}, by="kubectl")
    aws.schedules = {"clusters": 10}
    aws.run(OPENING + 150)
    assert parks(aws) == [60, OPENING + 120]


def test_a_pause_voids_a_warning_and_holds_only_a_dev_workloads_morning(aws, cluster, cli):
    dev = add(cluster, hours=UNTIL_11)
    server = add(cluster, "inference", name="server", hours=UNTIL_11)
    aws.run(6)
    assert cli("pause", "20m", "--only", "workloads").status == 0
    aws.run(70)
    assert (parks(aws), server.wanted) == ([40], 0)
    pause(aws)
    scan_at(aws, OPENING)
    assert (dev.wanted, server.wanted) == (0, 1)
    pause(aws, False)
    scan_at(aws, OPENING + 5)
    assert dev.wanted == 1


def test_three_quick_wakes_count_as_a_revert_until_its_label_is_set_anew(aws, cluster):
    chat = add(cluster, idle_after="15m")
    for minute in range(1, 120):
        aws.run(minute)
        if not chat.wanted:
            cluster.change(chat, {"spec": {"replicas": 1}}, by="kubectl")
    assert (len(parks(aws)), len(told(aws, CHAT, "will not be parked again"))) == (3, 1)
    for minute, role in ((130, "watch"), (150, "dev")):
        chat.item["metadata"]["labels"]["gpu-warden"] = role
        aws.run(minute)
    assert chat.wanted == 0


def test_a_notebook_that_its_user_woke_is_not_touched_and_a_stop_by_its_user_is_not_undone(aws, cluster):
    notebook = add(cluster, kind="Notebook", hours=UNTIL_11)
    annotations = notebook.item["metadata"]["annotations"]
    aws.run(30)
    cluster.change(notebook, {"metadata": {"annotations": {"kubeflow-resource-stopped": None}}}, by="web-app")
    aws.run(60)
    assert "gpu-warden/parked" in annotations  # removing it could restart the pod
    cluster.change(notebook, {"metadata": {"annotations": {"kubeflow-resource-stopped": "now"}}}, by="web-app")
    aws.run(70)
    scan_at(aws, OPENING)
    assert (notebook.wanted, "gpu-warden/parked" in annotations) == (0, False)


def test_what_has_no_hours_stays_parked_when_it_opts_out_and_can_still_be_woken(aws, cluster, cli):
    chat = add(cluster)
    aws.run(11)
    del chat.item["metadata"]["labels"]["gpu-warden"]
    aws.run(30)
    assert (chat.wanted, told(aws, CHAT, "stays parked")) == (0, [15])
    cli("start", "ml/chat", "--wait", "1m")
    aws.run(40)
    assert chat.wanted == 1


def test_a_cluster_that_leaves_the_settings_ends_the_credit_and_says_how_to_wake_what_is_parked(aws, cluster):
    add(cluster, hours=UNTIL_11)
    aws.run(61)
    aws.wait(600)  # with no look
    aws.deploy("")
    aws.invoke("digest")
    assert (told(aws, CHAT, "will not be woken"), times_of(aws, "gone")) == ([600], [60])


def test_a_look_from_before_a_park_is_not_taken_for_a_revert(aws, cluster):
    add(cluster)
    aws.run(10)

    def overlap(call):  # after this run has listed the cluster, another one parks it
        if call.operation == "GetMetricData":
            aws.calls.before.remove(overlap)
            aws.invoke("clusters")

    aws.calls.before.append(overlap)
    aws.run(60)
    assert (parks(aws), times_of(aws, "started")) == ([10], [])


@pytest.mark.parametrize(("revision", "replicas"), [("2", 1), (None, 0)], ids=["a rollback", "a person"])
def test_without_our_note_it_is_woken_only_if_a_rollback_took_that(aws, cluster, revision, replicas):
    chat = add(cluster, "inference", hours=UNTIL_11)
    aws.run(70)
    annotations = {"gpu-warden/parked": None, "deployment.kubernetes.io/revision": revision}
    cluster.change(chat, {"metadata": {"annotations": annotations}}, by="kubectl")
    aws.run(80)
    scan_at(aws, OPENING)
    assert (chat.wanted, told(aws, CHAT, "will not be woken")) == (replicas, [] if replicas else [70])


def test_an_old_note_that_comes_back_or_is_copied_wakes_nothing(aws, cluster):
    chat = add(cluster, "inference", hours=UNTIL_11)
    aws.run(70)
    annotations = dict(chat.item["metadata"]["annotations"])
    copy = cluster.add("ml/Deployment/copy", {}, annotations, started=aws.start, replicas=0)
    scan_at(aws, OPENING)
    cluster.change(chat, {"metadata": {"annotations": annotations}, "spec": {"replicas": 0}}, by="kubectl")
    aws.run(OPENING + 30)
    assert (chat.wanted, copy.wanted, told(aws, CHAT, "will not be woken")) == (0, 0, [OPENING + 5])


def test_a_wake_that_is_refused_is_told_with_the_command_and_shown_until_it_works(aws, cluster, cli):
    chat = add(cluster, hours=UNTIL_11)
    aws.run(20)
    aws.calls.refuse("PatchObject", "A webhook says no", status=422)
    aws.wait(OPENING)
    aws.run(OPENING + 30)
    assert told(aws, CHAT, "will try again. To wake it now: kubectl") == [OPENING]
    why = cli("explain", "chat", "--json").data
    assert (why["verdict"], "A webhook says no" in why["reason"]) == ("blocked", True)
    aws.calls.before.clear()
    aws.run(OPENING + 40)
    assert (chat.wanted, cli("explain", "chat", "--json").data["verdict"]) == (1, "quiet")


def test_a_list_that_fails_once_is_no_news_at_night_and_forgets_no_revert(aws, cluster):
    reverted = add(cluster)
    add(cluster, name="asleep", hours="daily 08:00-09:00")
    aws.run(12)
    cluster.change(reverted, {"spec": {"replicas": 1}}, by="argocd-controller")
    aws.run(20)
    reverted.pods, pods = [], reverted.pods
    aws.calls.refuse("GetObjects", "down", naming="deployments", status=500)
    aws.run(21)
    aws.calls.before.clear()
    reverted.pods = pods
    aws.run(200)
    assert (parks(aws), posted(aws, "ml/asleep", "unchecked")) == ([10], [])


def test_a_holiday_keeps_a_dev_workload_parked_but_not_a_server(aws, cluster):
    aws.deploy(CLUSTER + 'holidays = ["2027-01-13"]')
    both = [add(cluster, role, name=role, hours=UNTIL_11) for role in ("dev", "inference")]
    aws.run(70)
    scan_at(aws, OPENING)
    assert [workload.wanted for workload in both] == [0, 1]


def test_a_broken_operator_hides_only_its_own_kind(aws, cluster):
    chat, notebook = (add(cluster, kind=kind, name=kind.lower(), hours=UNTIL_11) for kind in ("Deployment", "Notebook"))
    add(cluster, role=None, kind="Notebook", name="other").work(50, since=aws.start - HOUR)
    aws.run(20)
    aws.calls.refuse("GetObjects", "its webhook is down", naming="notebooks", status=500)
    scan_at(aws, OPENING)
    assert (chat.wanted, notebook.wanted, posted(aws, "ml/notebook", "unchecked")) == (1, 0, [OPENING])


def test_hours_that_never_close_wake_nothing(aws, cluster):
    chat = add(cluster, hours="daily 00:00-24:00")
    aws.run(300)
    assert (parks(aws), chat.wanted) == ([10], 0)


def test_deleting_the_stack_names_what_stays_parked_with_its_command(aws, cluster):
    *_, silenced = (add(cluster, name=name) for name in ("one", "two", "silenced"))
    aws.run(20)
    silenced.item["metadata"]["labels"]["gpu-warden"] = "off"
    assert delete_stack(aws)["Status"] == "SUCCESS"
    text = " ".join(post.text for post in aws.slack.posts if "stays parked" in post.text)
    assert set(re.findall(r"scale deployments.apps/(\w+) --replicas=1", text)) == {"one", "two"}


@pytest.mark.parametrize("role", ["dev", "inference"])
def test_what_is_parked_for_its_hours_is_woken_when_they_no_longer_close(aws, cluster, role):
    chat = add(cluster, role, hours=UNTIL_11)
    aws.run(71)
    chat.item["metadata"]["annotations"]["gpu-warden/hours"] = "daily 00:00-24:00"
    aws.run(80)
    assert times_of(aws, "started") == [75]


def test_hours_that_it_got_while_parked_count_when_it_opts_out(aws, cluster):
    chat = add(cluster)
    aws.run(71)
    chat.item["metadata"]["annotations"]["gpu-warden/hours"] = UNTIL_11
    aws.run(81)
    chat.item["metadata"]["labels"]["gpu-warden"] = "off"
    aws.run(90)
    assert times_of(aws, "started") == [85]


def test_hours_that_never_close_wake_only_what_was_parked_on_a_holiday(aws, cluster):
    aws.deploy(CLUSTER + 'holidays = ["2027-01-13"]')
    idle_before = add(cluster, name="before", hours="daily 00:00-24:00")
    chat = add(cluster, hours="daily 00:00-24:00")
    chat.work(80, since=aws.at(-200))
    chat.work(0, since=aws.at(14 * 60))
    aws.run(15)
    aws.wait(13 * 60)
    aws.run(15 * 60)
    assert "woken at Thu 14 Jan 00:00" in said(aws, CHAT)
    scan_at(aws, 38 * 60 + 5)
    assert (len(parks(aws)), chat.wanted, idle_before.wanted) == (1, 1, 0)


@pytest.mark.parametrize(("by", "suspended_at"), [("a-pipeline", [10, 80]), ("argocd-controller", [10])])
def test_a_job_that_is_submitted_again_is_a_revert_only_if_it_comes_from_git(aws, cluster, by, suspended_at):
    add(cluster, "training", "Job", max_runtime="1h")
    aws.run(17)
    cluster.workloads.clear()
    second = add(cluster, "training", "Job", age=0 * HOUR, max_runtime="1h")
    cluster.change(second, {"spec": {"suspend": False}}, by=by)
    aws.run(100)
    assert parks(aws, "workload/research/ml/Job/chat") == suspended_at


def test_a_policys_never_wakes_a_server_that_its_hours_parked_and_keeps_it_up(aws, cluster):
    server = add(cluster, "inference", hours=UNTIL_11)
    aws.run(70)
    assert server.wanted == 0
    aws.deploy(CLUSTER + 'policy = [{ name = "all", idle_after = "never" }]')
    aws.run(150)
    assert server.wanted == 1
