"""Parking and waking on a real control plane. The story begins at 10:00, and times are minutes from then."""

import socket

import pytest

from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.kinds.workload.cluster_api.api import KubeApi
from tests.kinds.endpoint.stories import delete_stack
from tests.kubernetes.control_plane import soon
from tests.kubernetes.scene import RBAC, path_of, pod_spec
from tests.kubernetes.story import CLOSED_TO_11, NOTE, UNTIL_11
from tests.stories import events, lose_record

CHAT = "workload/research/ml/Deployment/chat"
WARNED_AND_PARKED = [(0, "ml/chat will be parked in 10m"), (10, "ml/chat was parked")]
OPENING = 23 * 60
P4D = 21.957642


@pytest.fixture
def parked(story, aws):
    story.workload("deployments", "chat", "dev", UNTIL_11, replicas=3)
    aws.run(11)
    story.settle(0)


def scan_at(aws, minute):
    aws.wait(minute)
    aws.invoke("clusters")


def just_before_the_patch(monkeypatch, change, method="patch"):
    real = getattr(KubeApi, method)

    def late(self, *arguments, dry_run):
        if not dry_run:
            monkeypatch.setattr(KubeApi, method, real)
            change()
        real(self, *arguments, dry_run=dry_run)

    monkeypatch.setattr(KubeApi, method, late)


def test_a_deployment_is_warned_parked_and_woken_to_its_own_count(story, scene, aws, cli):
    spec = pod_spec(volumes=[{"name": "cache", "emptyDir": {}}])
    story.workload("deployments", "chat", "dev", UNTIL_11 | {"gpu-warden/local-disk": "erase"}, replicas=3, spec=spec)
    aws.run(10)
    assert all(
        words in story.last_message() for words in ("memory will be lost", "emptyDir", "cache", "Wed 13 Jan 09:00")
    )
    assert (story.replicas(), cli("status", "--json").data["resources"][0]["verdict"]) == (3, "warned")
    aws.run(11)
    assert (story.replicas(), story.note()["was"]) == (0, 3)
    assert "kubectl -n ml scale deployments.apps/chat --replicas=3" in story.last_message()
    story.settle(0)
    aws.run(16)
    assert all(words in cli("explain", "chat").out for words in ("parked", "annotation gpu-warden/hours", "start"))
    scan_at(aws, OPENING - 5)
    assert story.replicas() == 0
    scan_at(aws, OPENING + 47)  # a late run still wakes it
    assert (story.replicas(), story.note()) == (3, None)
    story.settle(3)
    scan_at(aws, OPENING + 70)
    assert (story.headlines(), events(aws, CHAT)) == (WARNED_AND_PARKED, ["warned", "stopped", "started"])


def test_a_statefulset_is_parked_and_woken_to_its_own_count(story, aws):
    story.workload("statefulsets", "chat", "dev", UNTIL_11)
    aws.run(11)
    story.settle(0)
    scan_at(aws, OPENING)
    story.settle(1)
    assert (story.note(plural="statefulsets"), story.headlines()) == (None, WARNED_AND_PARKED)


def test_an_hpa_rests_while_it_is_parked_and_resumes_from_its_own_count(story, scene, aws):
    story.workload("deployments", "chat", "dev", UNTIL_11, replicas=3)
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"}
    scene.create("horizontalpodautoscalers", "chat", {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5})

    def hpa_sees(count):
        return scene.get("horizontalpodautoscalers", "chat").get("status", {}).get("currentReplicas") == count

    soon(lambda: hpa_sees(3))
    aws.run(11)
    story.settle(0)
    soon(lambda: "ScalingDisabled" in str(scene.get("horizontalpodautoscalers", "chat")))
    aws.run(30)
    assert story.replicas() == 0
    scan_at(aws, OPENING)
    soon(lambda: hpa_sees(3))
    assert (story.replicas(), story.headlines()) == (3, WARNED_AND_PARKED)


def test_gpu_hours_are_freed_at_once_and_dollars_count_from_when_the_node_has_gone(parked, scene, aws, cli):
    aws.run(70)
    scene.ask("DELETE", "/api/v1/nodes/gpu-0")  # its instance runs on
    aws.run(129)
    assert cli("savings", "--json").data["gross"] == 0
    assert cli("savings", "--json").data["freed_gpu_hours"] == 5.75  # until the look at minute 125
    aws.node.become("terminated", aws.at(128))
    aws.run(191)
    saved = cli("savings", "--json").data
    assert [saved["gross"], saved["freed_gpu_hours"]] == pytest.approx([P4D * 3 / 8, 9])
    assert "Parking freed 9.0 GPU-hours" in cli("savings").out


def test_a_job_is_suspended_and_stays_so_until_somebody_asks(story, scene, aws, cli):
    story.workload("jobs", "train", "training", UNTIL_11, replicas=2)
    aws.run(11)
    story.settle(0)
    scan_at(aws, OPENING + 5)
    assert scene.get("jobs", "train")["spec"]["suspend"]
    assert story.headlines() == [(0, "ml/train will be suspended in 10m"), (10, "ml/train was suspended")]
    assert cli("start", "train", "--wait", "1m").status == 1  # no look came in that minute
    aws.invoke("clusters")
    story.settle(2)
    assert (story.note("train", "jobs"), scene.get("jobs", "train")["status"].get("failed")) == (None, None)


def test_a_server_is_parked_only_outside_its_hours_and_woken_ahead_of_them(story, aws):
    story.workload("deployments", "chat", "inference", UNTIL_11, replicas=2)
    aws.run(60)
    assert (story.replicas(), "callers get errors" in story.last_message()) == (2, True)
    aws.run(61)
    assert story.headlines() == [
        (50, "ml/chat will be parked in 10m"),
        (60, "ml/chat was parked"),
    ]
    story.settle(0)
    scan_at(aws, OPENING - 25)
    assert story.replicas() == 0
    scan_at(aws, OPENING - 20)
    assert story.replicas() == 2


def budget(scene, name="chat"):
    scene.create("poddisruptionbudgets", "keep", {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}})
    soon(lambda: scene.get("poddisruptionbudgets", "keep")["status"].get("desiredHealthy"))


def test_a_budget_keeps_a_deployment_though_the_cluster_would_let_it_go(story, scene, aws):
    story.workload("deployments", "chat", "dev")
    aws.run(5)
    budget(scene)
    aws.run(60)
    assert (story.replicas(), story.headlines()[1:]) == (1, [(5, "ml/chat is left running")])
    assert "disruption budget keep" in story.last_message()


def test_a_pod_with_two_budgets_is_reported_and_left(story, scene, aws):
    scene.label_namespace("training")
    story.pod("train", labels={"app": "train"}, annotations={"gpu-warden/max-runtime": "2h"})
    for name in ("one", "two"):
        scene.create("poddisruptionbudgets", name, {"minAvailable": 0, "selector": {"matchLabels": {"app": "train"}}})
    aws.run(30)
    assert [headline for _, headline in story.headlines()] == ["ml/train is left running"]
    assert "several disruption budgets" in story.last_message()


def test_an_eviction_that_a_budget_refuses_is_reported_and_left(story, scene, aws, monkeypatch):
    scene.label_namespace("training")
    story.pod("train", labels={"app": "train"}, annotations={"gpu-warden/max-runtime": "2h"})
    just_before_the_patch(monkeypatch, lambda: budget(scene, "train"), method="create")
    aws.run(11)
    assert "would violate the pod's disruption budget" in story.last_message()
    aws.run(60)
    assert [headline for _, headline in story.headlines()] == [
        "ml/train will be evicted in 10m",
        "ml/train failed to evict",
        "ml/train is left running",
    ]
    assert "deletionTimestamp" not in scene.get("pods", "train")["metadata"]


@pytest.mark.parametrize(
    ("by", "fix"),
    [
        ("argocd-controller", "ignoreDifferences for /spec/replicas"),
        ("kustomize-controller", "out of its manifest in Git"),
        ("home-made-sync", "ignore /spec/replicas"),
    ],
)
def test_a_revert_is_told_once_is_not_fought_and_saves_nothing(parked, story, scene, aws, cli, by, fix):
    aws.run(16)
    scene.patch("deployments", "chat", {"spec": {"replicas": 3}}, by=by)
    story.settle(3)
    aws.schedules = {"clusters": 30}
    aws.run(8 * 60)
    assert (story.replicas(), story.note(), len(aws.slack.posts)) == (3, None, 3)
    assert fix in story.last_message()
    assert [cli("savings", "--json").data[key] for key in ("gross", "freed_gpu_hours")] == [0, 0]


def test_a_wake_by_hand_holds_with_its_own_count(parked, story, scene, aws):
    aws.run(12)
    scene.ask("PATCH", f"{path_of('deployments')}/chat/scale?fieldManager=kubectl", {"spec": {"replicas": 1}})
    story.settle(1)
    aws.run(125)  # its hours close at 60
    assert (story.replicas(), story.note(), story.headlines()) == (1, None, WARNED_AND_PARKED)
    aws.run(136)
    assert (story.replicas(), story.note()["was"]) == (0, 1)


def test_a_change_made_while_it_was_parked_is_kept(parked, story, scene, aws):
    containers = [{**pod_spec()["containers"][0], "image": "newer"}]
    scene.patch("deployments", "chat", {"spec": {"template": {"spec": {"containers": containers}}}})
    scan_at(aws, OPENING)
    spec = scene.get("deployments", "chat")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (3, "newer")


def test_without_our_record_the_note_is_enough(parked, story, aws):
    lose_record(aws, "workload", CHAT)
    aws.run(30)
    assert story.replicas() == 0
    lose_record(aws, "workload", CHAT)
    scan_at(aws, OPENING)
    assert (story.replicas(), story.note(), story.headlines()) == (3, None, WARNED_AND_PARKED)


def test_a_note_that_a_rollback_took_is_written_again_so_that_opting_out_still_wakes_it(parked, story, scene, aws):
    template = {"metadata": {"annotations": {"as": "it was"}}}
    scene.patch("deployments", "chat", {"metadata": {"annotations": {NOTE: None}}, "spec": {"template": template}})
    soon(
        lambda: scene.get("deployments", "chat")["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "2"
    )
    aws.run(16)
    scene.patch("deployments", "chat", {"metadata": {"labels": {"gpu-warden": "off"}}})
    aws.run(21)
    assert (story.replicas(), story.note()) == (3, None)


def test_an_edit_at_the_last_moment_wins_and_it_is_decided_again(story, scene, aws, monkeypatch):
    story.workload("deployments", "chat", "dev")
    snooze = {"metadata": {"annotations": {"gpu-warden/snooze-until": "2027-01-12T11:00Z"}}}
    just_before_the_patch(monkeypatch, lambda: scene.patch("deployments", "chat", snooze))
    aws.run(60)
    assert (story.replicas(), story.headlines()) == (1, WARNED_AND_PARKED[:1])
    aws.run(136)  # the edit began its window again
    assert (story.replicas(), story.headlines()[-1]) == (0, (135, "ml/chat was parked"))


@pytest.mark.parametrize("minute", [0, 10, 50, 60], ids=["warning", "park", "seen down", "wake"])
def test_a_crash_after_each_write_loses_nothing(story, scene, aws, monkeypatch, minute):
    """Each round is a day later. It lets one more write through, to the table or to the cluster, and then dies."""
    real = KubeApi.patch

    def counted(self, *arguments, dry_run):
        real(self, *arguments, dry_run=dry_run)
        if not dry_run:
            aws.calls.count_write()

    monkeypatch.setattr(KubeApi, "patch", counted)
    story.workload("deployments", "chat", "inference", {"gpu-warden/hours": "daily 11:20-10:00"}, replicas=3)
    for day in range(20):
        patches = len([event for event in events(aws, CHAT) if event == "stopped"])
        has_crashed = False
        for at in (0, 5, 10, 15, 20, 50, 55, 60, 65, 70):
            aws.calls.crash_after_writes = day + 1 if at == minute else None
            scan_at(aws, day * DAY / MINUTE + at)
            has_crashed |= at == minute and aws.calls.crash_after_writes is None
            story.settle(story.replicas())
            assert story.replicas() == 3 or story.note()["was"] == 3
            assert story.replicas() == 0 or at not in (20, 50, 55)
        assert (story.replicas(), story.note(), events(aws, CHAT).count("stopped")) == (3, None, patches + 1)
        assert events(aws, CHAT)[-1] == "started"
        if not has_crashed:
            break
    assert 0 < day < 19
    assert not [headline for _, headline in story.headlines() if "undone" in headline or "will not" in headline]


@pytest.mark.parametrize("role", [None, "off", "watch", "dve"])
def test_opting_out_wakes_what_its_hours_would_have_woken(parked, story, scene, aws, role):
    scene.patch("deployments", "chat", {"metadata": {"labels": {"gpu-warden": role}}})
    aws.run(16)
    assert (story.replicas(), story.note()) == (3, None)


def test_deleting_the_stack_wakes_only_what_its_hours_would_have_woken(parked, story, aws):
    story.workload("deployments", "no-hours", "dev")
    aws.run(30)
    lose_record(aws, "workload", CHAT)
    assert delete_stack(aws)["Status"] == "SUCCESS"
    assert (story.replicas(), story.replicas("no-hours"), story.note("no-hours")["was"]) == (3, 0, 1)


def test_a_deletion_that_cannot_wake_a_workload_fails_and_names_it(parked, story, scene, aws):
    scene.ask("DELETE", f"{RBAC}/clusterrolebindings/gpu-warden")
    soon(lambda: not scene.warden_may("list", "nodes"))
    answer = delete_stack(aws)
    aws.metrics.pop("Failures")
    assert (answer["Status"], "scale deployments.apps/chat --replicas=3" in answer["Reason"]) == ("FAILED", True)
    del aws.eks.clusters["research"]
    assert delete_stack(aws)["Status"] == "SUCCESS"


def test_a_morning_wake_whose_pods_stay_pending_is_reported(story, scene, aws):
    story.workload("deployments", "chat", "dev", CLOSED_TO_11)
    aws.run(11)
    scene.patch("deployments", "chat", {"spec": {"template": {"spec": {"nodeName": None}}}})
    story.settle(0)
    aws.run(61)
    story.settle(1)
    (pod,) = scene.ask("GET", path_of("pods"))["items"]
    unschedulable = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available."}
    scene.status(pod["metadata"]["name"], conditions=[unschedulable])
    aws.run(120)
    assert story.headlines() == [*WARNED_AND_PARKED, (75, "ml/chat was woken, but cannot start")]
    assert "1 pod Pending. 0/1 nodes are available." in story.last_message()


def test_a_missing_right_is_named_warns_nobody_and_holds_no_other_kind_up(story, scene, aws):
    role = scene.ask("GET", f"{RBAC}/clusterroles/gpu-warden")
    rules = [rule for rule in role["rules"] if (rule["apiGroups"], rule["verbs"]) != (["batch"], ["patch"])]
    scene.ask("PATCH", f"{RBAC}/clusterroles/gpu-warden", {"rules": rules})
    story.workload("jobs", "train", "training")
    story.workload("deployments", "chat", "dev")
    soon(lambda: scene.as_warden("PATCH", f"{path_of('jobs')}/train", {}))
    aws.run(20)
    assert sorted(story.headlines()) == sorted([*WARNED_AND_PARKED, (0, "ml/train is left running")])
    (post,) = aws.slack.about("ml/train")
    assert all(words in post.text for words in ('cannot patch resource "jobs"', "connect-cluster research"))
    assert "kubectl apply -f -`." in post.text


def test_a_prometheus_that_hangs_keeps_nothing_from_being_woken(parked, story, aws):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        aws.deploy(f'[[cluster]]\nname = "research"\nprometheus = "http://127.0.0.1:{hung.getsockname()[1]}"')
        aws.wait(OPENING)
        aws.invoke("clusters", seconds=35)
    assert story.replicas() == 3
