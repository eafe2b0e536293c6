"""Nothing is left at zero unnoticed: not after a wake, not in a cluster that cannot be read or that is removed."""

import json
import shlex

import pytest

from gpu_warden.clock import now
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.kinds.workload.model.recipes import PATCHED
from gpu_warden.kinds.workload.starter import wait_for_leaving
from gpu_warden.operations.savings import savings_between
from gpu_warden.simulator.services.kubernetes import Running
from infra import leaving_clusters
from tests.kinds.workload.stories import CHAT, CLUSTER, OPENING, UNTIL_11, add, scan_at, times_of
from tests.stories import lose_record, pause, posted, said, told

MORNING = "daily 09:00-17:00"


def cut_off(aws):
    aws.calls.refuse("GetObjects", "Unauthorized", status=401)


def update_stack(aws, settings):
    aws.deploy(settings)
    identity = {"StackId": "s", "RequestId": "r", "LogicalResourceId": "l", "ResponseURL": f"{aws.slack.url}/response"}
    aws.invoke("cleanup", {"RequestType": "Update"} | identity)
    return aws.slack.replies[-1].body


def test_a_raycluster_is_woken_with_an_explicit_false(aws, cluster, cli):
    ray = add(cluster, "dev", "RayCluster")
    aws.run(20)
    assert ray.item["spec"]["suspend"] is True
    assert '"op":"add","value":false' in said(aws, "ml/chat")
    assert cli("start", "ml/chat").status == 0
    assert ray.item["spec"]["suspend"] is False


@pytest.mark.parametrize("recipe", [recipe for recipe in PATCHED if recipe.roles], ids=lambda recipe: recipe.kind)
@pytest.mark.parametrize("obeys", [True, False])
def test_a_wake_that_brings_no_pods_is_reported_for_every_recipe(aws, cluster, cli, monkeypatch, recipe, obeys):
    workload = add(cluster, recipe.roles[-1] if "dev" not in recipe.roles else "dev", recipe.kind)
    workload.item["spec"] |= {"replicas": 1, "shutdownAfterJobFinishes": True}
    aws.run(20)
    assert workload.pods == []
    if not obeys:
        monkeypatch.setattr(Running, "wanted", 0)
    cli("start", "ml/chat")
    aws.run(60)
    assert told(aws, "ml/chat", "it has no pods") == ([] if obeys else [40])


@pytest.mark.parametrize(
    ("containers", "restarts", "last_crash", "is_told"),
    [
        ("containerStatuses", 4, 38, True),
        ("initContainerStatuses", 4, 38, True),
        ("containerStatuses", 1, 38, False),
        ("containerStatuses", 4, 29, False),
    ],
)
def test_a_wake_into_a_crash_loop_is_reported_also_between_two_crashes(
    aws, cluster, cli, containers, restarts, last_crash, is_told
):
    chat = add(cluster)
    aws.run(20)
    cli("start", "ml/chat")
    aws.run(31)
    crash = {"terminated": {"finishedAt": aws.at(last_crash).isoformat()}}
    status = {"name": "main", "state": {"running": {}}, "restartCount": restarts, "lastState": crash}
    chat.pods[0]["status"][containers] = [status]
    aws.run(60)
    assert told(aws, CHAT, "keeps crashing") == ([40] if is_told else [])


@pytest.mark.parametrize("main", [{"running": {}}, {"waiting": {"reason": "PodInitializing"}}])
def test_an_init_container_that_failed_before_it_succeeded_is_no_failed_wake(aws, cluster, cli, main):
    chat = add(cluster)
    aws.run(20)
    cli("start", "ml/chat")
    crash = {"terminated": {"finishedAt": aws.at(35).isoformat()}}
    chat.pods[0]["status"] |= {
        "containerStatuses": [{"name": "main", "state": main}],
        "initContainerStatuses": [
            {"name": "wait-for-db", "restartCount": 2, "lastState": crash, "state": {"terminated": {"exitCode": 0}}}
        ],
    }
    aws.run(60)
    assert posted(aws, CHAT, "start-failed") == []


@pytest.mark.parametrize("is_still_listed", [False, True])
def test_a_server_whose_new_pods_go_again_is_reported(aws, cluster, cli, is_still_listed):
    chat = add(cluster)
    aws.run(20)
    cli("start", "ml/chat")
    aws.run(31)
    if is_still_listed:
        chat.pods[0]["status"]["phase"] = "Failed"
    else:
        chat.pods.clear()
    aws.run(60)
    assert told(aws, CHAT, "it has no pods") == [40]


def test_a_run_whose_operator_removes_its_pods_soon_after_its_wake_is_no_failed_wake(aws, cluster, cli):
    job = add(cluster, "training", "MPIJob")
    aws.run(20)
    cli("start", "ml/chat")
    aws.run(31)
    job.pods.clear()
    aws.run(60)
    assert posted(aws, "ml/chat", "start-failed") == []


def test_the_command_for_a_notebook_that_was_stopped_again_asks_for_its_new_value(aws, cluster):
    notebook = add(cluster, kind="Notebook")
    aws.run(20)
    cluster.change(notebook, {"metadata": {"annotations": {"kubeflow-resource-stopped": "later"}}}, by="web-app")
    aws.run(26)
    assert told(aws, "ml/chat", 'kubeflow-resource-stopped","value":"later"') == [20]


def test_a_run_that_ends_between_two_looks_after_its_wake_is_no_failed_wake(aws, cluster, cli):
    job = add(cluster, "training", "Job")
    aws.run(20)
    cli("start", "ml/chat")
    job.pods[0]["status"]["phase"] = "Succeeded"
    aws.run(60)
    assert posted(aws, "ml/chat", "start-failed") == []


@pytest.mark.parametrize(("role", "minute"), [("inference", OPENING - 20), ("dev", OPENING)])
def test_a_wake_that_is_due_in_an_unreadable_cluster_is_named_once_with_its_command(aws, cluster, cli, role, minute):
    chat = add(cluster, role, hours=UNTIL_11)
    aws.run(70)
    cut_off(aws)
    aws.run(100)
    aws.wait(OPENING - 60)
    aws.run(OPENING + 60)
    assert told(aws, CHAT, "cannot be woken") == [minute]
    assert (
        "--current-replicas=0 --context arn:aws:eks:us-east-1:123456789012:cluster/research" in aws.slack.posts[-1].text
    )
    assert "cannot be woken" in cli("explain", "chat").out
    aws.calls.before.clear()
    aws.run(OPENING + 65)
    assert chat.wanted == 1


def test_it_is_named_by_commands_even_if_the_function_no_longer_runs(aws, cluster, cli):
    add(cluster, "inference", hours=UNTIL_11)
    aws.run(70)
    aws.wait(OPENING)
    assert "cannot be woken" in cli("explain", "chat").out


@pytest.mark.parametrize("case", ["no hours", "a pause", "stop-only"])
def test_what_would_not_have_been_woken_is_not_overdue(aws, cluster, case):
    add(
        cluster,
        **{"no hours": {}, "a pause": {"hours": UNTIL_11}, "stop-only": {"hours": f"{UNTIL_11} stop-only"}}[case],
    )
    aws.run(20)
    pause(aws, case == "a pause")
    cut_off(aws)
    scan_at(aws, OPENING + 30)
    assert posted(aws, CHAT, "unchecked") == []


@pytest.mark.parametrize(("is_read", "hours"), [(False, 0.25), (True, 72)])
def test_a_park_earns_only_until_the_last_read_that_saw_it(aws, cluster, cli, is_read, hours):
    add(cluster)
    aws.run(30)
    if not is_read:
        cut_off(aws)
    scan_at(aws, 80 * 60)
    data = cli("savings", "--json").data
    assert data["freed_gpu_hours"] == hours
    assert data["gross"] == pytest.approx(1.006 * (hours - 10 / 60))


@pytest.mark.parametrize(("has_run", "hours"), [(True, 0.25), (False, 48)])
def test_a_break_in_watching_counts_only_if_nothing_changed_in_it(aws, cluster, cli, has_run, hours):
    chat = add(cluster)
    aws.run(30)
    for replicas in (1, 0) if has_run else ():
        cluster.change(chat, {"spec": {"replicas": replicas}}, by="kubectl")
    scan_at(aws, 48 * 60 + 5)
    scan_at(aws, 48 * 60 + 10)
    assert cli("savings", "--json").data["freed_gpu_hours"] == hours
    assert cli("explain", "chat", "--json").data["verdict"] == "parked"


def test_a_break_that_begins_before_any_look_has_seen_it_parked_earns_nothing(aws, cluster, cli):
    add(cluster)
    aws.run(11)
    scan_at(aws, 48 * 60)
    assert cli("savings", "--json").data["freed_gpu_hours"] == 0


@pytest.mark.parametrize(("is_lost", "minutes"), [(True, 10), (False, 45)])
def test_a_park_whose_record_is_lost_earns_only_as_far_as_its_history_goes(aws, cluster, cli, is_lost, minutes):
    add(cluster)
    aws.run(60)
    cluster.workloads.clear()
    if is_lost:
        lose_record(aws, "workload", CHAT)
    aws.run(70)
    scan_at(aws, 48 * 60)
    assert cli("savings", "--json").data["freed_gpu_hours"] == minutes / 60


def test_a_period_that_ends_during_a_park_has_its_part_of_it(aws, cluster):
    chat = add(cluster)
    aws.run(120)
    cluster.change(chat, {"spec": {"replicas": 1}}, by="kubectl")
    aws.run(130)
    assert savings_between(aws.deployment, aws.start, aws.at(70)).freed_gpu_hours == 1
    aws.deploy("")
    aws.invoke("digest")
    assert savings_between(aws.deployment, aws.start, aws.at(70)).freed_gpu_hours == 1


def test_a_park_whose_end_was_lost_does_not_earn_until_the_next(aws, cluster, cli):
    chat = add(cluster)
    aws.run(30)
    lose_record(aws, "workload", CHAT)
    cluster.change(chat, {"metadata": {"annotations": {"gpu-warden/parked": None}}, "spec": {"replicas": 1}}, by="helm")
    aws.run(151)
    assert times_of(aws, "stopped") == [10, 150]
    assert cli("savings", "--json").data["freed_gpu_hours"] == 10 / 60
    assert savings_between(aws.deployment, aws.start, aws.at(140)).freed_gpu_hours == 10 / 60


def test_nor_does_it_earn_while_no_function_runs_or_its_kind_cannot_be_listed(aws, cluster, cli):
    add(cluster)
    add(cluster, kind="Notebook", name="notebook")
    add(cluster, "watch", name="watched")
    aws.run(41)
    aws.calls.refuse("GetObjects", "down", naming="notebooks", status=500)
    aws.run(71)
    aws.wait(3 * 24 * 60)
    data = cli("savings", "--json").data
    assert data["freed_gpu_hours"] == 1 + 0.5
    assert data["would_be"]["freed_gpu_hours"] == 1


@pytest.mark.parametrize(("used_on", "wakes"), [(None, 3), (2, 5)])
def test_a_dev_workload_that_nobody_used_on_three_mornings_stays_parked(aws, cluster, cli, used_on, wakes):
    chat = add(cluster, hours=MORNING)
    aws.run(15)
    for day in range(1, 7):
        opening = OPENING + (day - 1) * DAY // MINUTE
        if day == used_on:
            chat.work(80, since=aws.at(opening + 3))
            chat.work(0, since=aws.at(opening + 6))
        for minute in (0, 5, 10, 60, 120, 130, 135):
            scan_at(aws, opening + minute)
    assert len(times_of(aws, "started")) == wakes
    assert len(told(aws, CHAT, "is no longer woken in the morning")) == 1
    cli("start", "chat")
    aws.run(opening + 300)
    scan_at(aws, opening + DAY // MINUTE)
    assert len(times_of(aws, "started")) == wakes + 2


@pytest.mark.parametrize("settings", ["", CLUSTER.replace("research", "renamed")], ids=["removed", "renamed"])
def test_an_update_that_would_strand_a_server_fails_and_the_old_settings_wake_it(aws, cluster, settings):
    chat = add(cluster, "inference", hours=UNTIL_11)
    without_hours = add(cluster, name="dev")
    aws.run(70)
    assert update_stack(aws, CLUSTER)["Status"] == "SUCCESS"
    aws.deploy(settings)
    scan_at(aws, 100)  # the function gets its new settings first
    answer = update_stack(aws, settings)
    assert answer["Status"] == "FAILED"
    assert "delete-item" not in answer["Reason"]
    assert "scale deployments.apps/chat --replicas=1" in answer["Reason"]
    assert update_stack(aws, CLUSTER)["Status"] == "SUCCESS"
    aws.run(110)
    assert chat.wanted == 1
    assert without_hours.wanted == 0
    assert update_stack(aws, settings)["Status"] == "SUCCESS"


@pytest.mark.parametrize("is_read", [True, False])
def test_make_deploy_wakes_a_removed_clusters_servers_first_or_refuses(aws, cluster, monkeypatch, capsys, is_read):
    monkeypatch.setattr(leaving_clusters, "find_deployment", lambda *_, **__: aws.deployment)
    chat = add(cluster, "inference", hours=UNTIL_11)
    aws.run(71)
    if not is_read:
        cut_off(aws)
    assert leaving_clusters.wake_first(aws.session, parse_settings("")) is is_read
    assert chat.wanted == is_read
    assert ("scale deployments.apps/chat" in capsys.readouterr().err) is not is_read


def test_a_cluster_that_is_lost_for_good_is_refused_at_once_with_the_way_out(aws, cluster):
    add(cluster, "inference", hours=UNTIL_11)
    aws.run(71)
    cut_off(aws)
    aws.run(100)
    leaving = wait_for_leaving(aws.deployment, staying=())
    assert now() == aws.at(100)
    *_, table, _, key = shlex.split(leaving.advice.partition("record: ")[2])
    aws.deployment.clients.dynamodb.delete_item(TableName=table, Key=json.loads(key))
    assert update_stack(aws, "")["Status"] == "SUCCESS"
