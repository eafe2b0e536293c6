"""When a workload is parked and woken, and when it is not."""

import pytest

from gpu_warden.core.units import HOUR, MINUTE
from tests.kinds.workload.stories import CHAT, CLUSTER, OPENING, UNTIL_11, add, look_at, parks, times_of
from tests.stories import pause, said, told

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


def test_a_server_without_hours_is_never_parked(aws, cluster, cli):
    add(cluster, "inference")
    aws.run(60)
    assert (parks(aws), "It has no hours" in cli("explain", "chat").out) == ([], True)


def test_a_pause_voids_a_warning_and_holds_only_a_dev_workloads_morning(aws, cluster, cli):
    dev = add(cluster, hours=UNTIL_11)
    server = add(cluster, "inference", name="server", hours=UNTIL_11)
    aws.run(6)
    assert cli("pause", "20m", "--only", "workloads").status == 0
    aws.run(70)
    assert (parks(aws), server.wanted) == ([40], 0)
    pause(aws)
    look_at(aws, OPENING)
    assert (dev.wanted, server.wanted) == (0, 1)
    pause(aws, False)
    look_at(aws, OPENING + 5)
    assert dev.wanted == 1


@pytest.mark.parametrize(("role", "settings"), [("watch", ""), ("dev", "dry_run = true")])
def test_on_trial_it_is_told_once_tallied_and_never_called_about(aws, cluster, cli, role, settings):
    aws.deploy(CLUSTER + settings)
    add(cluster, role)
    calls = []
    aws.calls.before.append(calls.append)
    aws.run(70)
    assert (told(aws, CHAT), "memory will be lost" in said(aws, CHAT)) == ([0], True)
    assert {one.operation for one in calls if one.service == "kubernetes"} == {"GetObjects"}
    assert [cli("savings", "--json").data["would_be"][key] for key in ("dollars", "freed_gpu_hours")] == [0, 1]


def test_a_namespace_opts_in_its_workloads_own_label_wins_and_a_policy_matches_the_namespace(aws, cluster):
    aws.deploy(CLUSTER + f'policy = [{{ name = "ml", match.namespace = "m*", hours = "{UNTIL_11}" }}]')
    inherits, silenced, watched = (add(cluster, role, name=f"is-{role}") for role in (None, "OFF", "watch"))
    cluster.namespaces["ml"]["metadata"]["labels"]["gpu-warden"] = "Dev"
    aws.run(15)
    assert (inherits.wanted, silenced.wanted, watched.wanted, said(aws, "is-OFF")) == (0, 1, 1, "")
    look_at(aws, OPENING)
    assert inherits.wanted == 1


def test_a_label_on_its_pods_opts_nothing_in_but_chooses_a_policy_while_it_is_parked(aws, cluster):
    aws.deploy(CLUSTER + f'policy = [{{ name = "vision", match.team = "vision", hours = "{UNTIL_11}" }}]')
    chat = add(cluster, role=None)
    chat.pods[0]["metadata"]["labels"] = {"gpu-warden": "dev", "team": "vision"}
    aws.run(30)
    assert (chat.wanted, "only its pods have the label" in said(aws, CHAT)) == (1, True)
    chat.item["metadata"]["labels"]["gpu-warden"] = "dev"
    aws.run(OPENING // 10)
    assert chat.wanted == 0
    look_at(aws, OPENING)
    assert chat.wanted == 1


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("gpu-warden/idle-after", "soon", 'annotation gpu-warden/idle-after = "soon" is unreadable'),
        ("gpu-warden/idle_after", "never", "gpu-warden/idle-after"),
        ("GPUWarden/snooze-until", "2027-02-01", "gpu-warden/snooze-until"),
        ("gpu-warden/job", "big", "not an annotation that gpu-warden knows"),
        ("gpu-warden", "off", "must be a label"),
        ("gpu-wardn/idle-after", "8h", "gpu-warden/idle-after"),
        ("gup-warden/idle-after", "8h", "gpu-warden/idle-after"),
    ],
)
def test_an_attempt_to_protect_it_is_never_ignored(aws, cluster, cli, key, text, words):
    add(cluster).item["metadata"]["annotations"][key] = text
    aws.run(30)
    assert (parks(aws), words in said(aws, CHAT), words in cli("doctor", "--json").out.replace('\\"', '"')) == (
        [],
        True,
        True,
    )


def test_the_cap_counts_parks(aws, cluster):
    aws.deploy(CLUSTER + "max_actions_per_sweep = 2")
    idle = [add(cluster, name=f"idle-{number}") for number in range(3)]
    aws.run(11)
    assert sum(one.wanted for one in idle) == 1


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
    look_at(aws, OPENING)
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
    aws.run(60)
    aws.deploy("")
    aws.invoke("digest")
    assert (told(aws, CHAT, "will not be woken"), times_of(aws, "gone")) == ([60], [60])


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


def test_what_starts_outside_its_hours_gets_its_whole_window(aws, cluster):
    add(cluster, hours="daily 08:00-09:00", age=10 * MINUTE)
    aws.run(150)
    assert parks(aws) == [110]


@pytest.mark.parametrize(("revision", "replicas"), [("2", 1), (None, 0)], ids=["a rollback", "a person"])
def test_without_our_note_it_is_woken_only_if_a_rollback_took_that(aws, cluster, revision, replicas):
    chat = add(cluster, "inference", hours=UNTIL_11)
    aws.run(70)
    annotations = {"gpu-warden/parked": None, "deployment.kubernetes.io/revision": revision}
    cluster.change(chat, {"metadata": {"annotations": annotations}}, by="kubectl")
    aws.run(80)
    look_at(aws, OPENING)
    assert (chat.wanted, told(aws, CHAT, "will not be woken")) == (replicas, [] if replicas else [70])


def test_an_old_note_that_comes_back_or_is_copied_wakes_nothing(aws, cluster):
    chat = add(cluster, "inference", hours=UNTIL_11)
    aws.run(70)
    annotations = dict(chat.item["metadata"]["annotations"])
    copy = cluster.add("ml/Deployment/copy", {}, annotations, started=aws.start, replicas=0)
    look_at(aws, OPENING)
    cluster.change(chat, {"metadata": {"annotations": annotations}, "spec": {"replicas": 0}}, by="kubectl")
    aws.run(OPENING + 30)
    assert (chat.wanted, copy.wanted, told(aws, CHAT, "will not be woken")) == (0, 0, [OPENING + 5])


def test_a_wake_that_is_refused_is_told_with_the_command(aws, cluster):
    add(cluster, hours=UNTIL_11)
    aws.run(20)
    aws.calls.refuse("PatchObject", "A webhook says no", status=422)
    aws.wait(OPENING)
    aws.run(OPENING + 30)
    assert told(aws, CHAT, "will try again. To wake it now: kubectl") == [OPENING]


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
    assert (parks(aws), told(aws, "ml/asleep", "cannot be woken")) == ([10], [])


def test_a_holiday_keeps_a_dev_workload_parked_but_not_a_server(aws, cluster):
    aws.deploy(CLUSTER + 'holidays = ["2027-01-13"]')
    both = [add(cluster, role, name=role, hours=UNTIL_11) for role in ("dev", "inference")]
    aws.run(70)
    look_at(aws, OPENING)
    assert [one.wanted for one in both] == [0, 1]


def test_a_broken_operator_hides_only_its_own_kind(aws, cluster):
    chat, notebook = (add(cluster, kind=kind, name=kind.lower(), hours=UNTIL_11) for kind in ("Deployment", "Notebook"))
    add(cluster, role=None, kind="Notebook", name="other").work(50, since=aws.start - HOUR)
    aws.run(20)
    aws.calls.refuse("GetObjects", "its webhook is down", naming="notebooks", status=500)
    look_at(aws, OPENING)
    assert (chat.wanted, notebook.wanted, told(aws, "ml/notebook", "cannot be woken")) == (1, 0, [OPENING])


def test_a_run_that_is_resumed_while_its_old_pod_ends_gets_its_whole_max_runtime(aws, cluster):
    job = add(cluster, "training", "Job", max_runtime="1h")
    job.work(95, since=aws.at(-60))
    old_pod = job.pods[0]
    aws.run(11)
    cluster.change(job, {"spec": {"suspend": False}}, by="kubectl")
    job.pods.append(old_pod)  # until the next look has seen it
    aws.run(80)
    assert parks(aws, JOB) == [10, 75]


def test_explain_shows_the_readings_and_doctor_what_keeps_it_from_being_parked(aws, cluster, cli):
    chat = add(cluster)
    chat.work(70, since=aws.at(-20))
    chat.work(0, since=aws.at(-10))
    add(cluster, "training", name="wrong-role")
    cluster.namespaces["ml"]["metadata"]["annotations"] = {"gpu-warden/owner": "vision@example.com"}
    aws.run(1)
    why = cli("explain", "deployments.apps/chat", "--json").data
    assert (max(value for _, value in why["signals"][0]["points"]), why["deadline"]) == (70, "2027-01-12T11:50:00Z")
    assert "quiet since Tue 12 Jan 09:50" in why["reason"]
    (check,) = (one for one in cli("doctor", "--json").data["checks"] if one["fix"] and "workload/" in one["name"])
    assert "needs the label gpu-warden=dev or inference" in check["found"]


def test_a_namespaces_unreadable_annotation_is_named_as_such(aws, cluster):
    add(cluster)
    cluster.namespaces["ml"]["metadata"]["annotations"] = {"gpu-warden/hours": "9 to 5"}
    aws.run(20)
    assert (parks(aws), "Its namespace sets that." in said(aws, CHAT)) == ([], True)


def test_hours_that_never_close_wake_nothing(aws, cluster):
    chat = add(cluster, hours="daily 00:00-24:00")
    aws.run(300)
    assert (parks(aws), chat.wanted) == ([10], 0)


def test_a_pod_without_gpu_readings_is_never_idle(aws, cluster, cli):
    add(cluster).work(None, since=aws.start - 5 * HOUR)
    aws.run(200)
    assert (told(aws, CHAT), cli("status", "--json").data["resources"][0]["verdict"]) == ([], "unknown")
