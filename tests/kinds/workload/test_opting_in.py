"""What labels, annotations and policies do, and what is said when they are wrong."""

import pytest

from gpu_warden.core.units import MINUTE
from tests.kinds.workload.stories import CHAT, CLUSTER, OPENING, UNTIL_11, add, parks, scan_at
from tests.stories import said, told


@pytest.mark.parametrize(("role", "settings"), [("watch", ""), ("dev", "dry_run = true")])
def test_on_trial_it_is_told_once_tallied_and_never_called_about(aws, cluster, cli, role, settings):
    aws.deploy(CLUSTER + settings)
    add(cluster, role)
    calls = []
    aws.calls.before.append(calls.append)
    aws.run(71)
    assert (told(aws, CHAT), "memory will be lost" in said(aws, CHAT)) == ([0], True)
    assert {call.operation for call in calls if call.service == "kubernetes"} == {"GetObjects"}
    assert [cli("savings", "--json").data["would_be"][key] for key in ("dollars", "freed_gpu_hours")] == [0, 1]


def test_a_namespace_opts_in_its_workloads_own_label_wins_and_a_policy_matches_the_namespace(aws, cluster):
    aws.deploy(CLUSTER + f'policy = [{{ name = "ml", match.namespace = "m*", hours = "{UNTIL_11}" }}]')
    inherits, silenced, watched = (add(cluster, role, name=f"is-{role}") for role in (None, "OFF", "watch"))
    cluster.namespaces["ml"]["metadata"]["labels"]["gpu-warden"] = "Dev"
    aws.run(125)
    assert (inherits.wanted, silenced.wanted, watched.wanted, said(aws, "is-OFF")) == (0, 1, 1, "")
    scan_at(aws, OPENING)
    assert inherits.wanted == 1


@pytest.mark.parametrize(
    ("role", "kind", "is_warned"),
    [
        ("dev", "Deployment", True),
        ("watch", "Deployment", True),
        ("inference", "Deployment", False),
        ("dev", "InferenceService", True),
        ("watch", "InferenceService", False),
    ],
)
def test_a_policys_hours_serve_only_what_is_judged_as_dev(aws, cluster, role, kind, is_warned):
    aws.deploy(CLUSTER + f'policy = [{{ name = "all", hours = "{UNTIL_11}" }}]')
    add(cluster, role, kind, age=30 * MINUTE)
    aws.run(70)
    assert ("outside its working hours." in said(aws, "chat") and "will be lost" in said(aws, "chat")) is is_warned


def test_its_namespaces_hours_park_a_server_which_is_woken_once_only_a_policy_has_hours(aws, cluster):
    aws.deploy(CLUSTER + f'policy = [{{ name = "all", hours = "{UNTIL_11}" }}]')
    chat = add(cluster, "inference")
    cluster.namespaces["ml"]["metadata"]["annotations"] = {"gpu-warden/hours": UNTIL_11}
    aws.run(75)
    assert chat.wanted == 0
    cluster.namespaces["ml"]["metadata"]["annotations"] = {}
    aws.run(85)
    assert chat.wanted == 1


def test_a_label_on_its_pods_opts_nothing_in_but_chooses_a_policy_while_it_is_parked(aws, cluster):
    aws.deploy(CLUSTER + f'policy = [{{ name = "vision", match.team = "vision", hours = "{UNTIL_11}" }}]')
    chat = add(cluster, role=None)
    chat.pods[0]["metadata"]["labels"] = {"gpu-warden": "dev", "team": "vision"}
    aws.run(125)
    assert (chat.wanted, "only its pods have the label" in said(aws, CHAT)) == (1, True)
    chat.item["metadata"]["labels"]["gpu-warden"] = "dev"
    aws.run(150)
    assert chat.wanted == 0
    scan_at(aws, OPENING)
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


def test_explain_shows_the_readings_and_doctor_what_keeps_it_from_being_parked(aws, cluster, cli):
    chat = add(cluster)
    chat.work(70, since=aws.at(-20))
    chat.work(0, since=aws.at(-10))
    add(cluster, "training", name="wrong-role")
    cluster.namespaces["ml"]["metadata"]["annotations"] = {"gpu-warden/owner": "vision@example.com"}
    aws.run(1)
    why = cli("explain", "deployments.apps/chat", "--json").data
    assert (max(value for _, value in why["signals"][0]["points"]), why["deadline"]) == (70, "2027-01-12T11:50:00Z")
    assert "Idle since Tue 12 Jan 09:50" in why["reason"]
    (check,) = (
        check for check in cli("doctor", "--json").data["checks"] if check["fix"] and "workload/" in check["name"]
    )
    assert "needs the label gpu-warden=dev or inference" in check["found"]


def test_a_namespaces_unreadable_annotation_is_named_as_such(aws, cluster):
    add(cluster)
    cluster.namespaces["ml"]["metadata"]["annotations"] = {"gpu-warden/hours": "9 to 5"}
    aws.run(20)
    assert (parks(aws), "Its namespace sets that." in said(aws, CHAT)) == ([], True)


def test_a_watched_workload_is_spoken_of_as_parked_and_its_savings_show_no_empty_table(aws, cluster, cli):
    add(cluster, "watch")
    aws.run(60)
    assert "It would be parked, but its role is watch." in said(aws, CHAT)
    out = cli("savings").out
    assert ("Parking would have freed" in out, "hours off" in out) == (True, False)


def test_a_dry_run_does_not_call_an_eviction_parking(aws, cluster):
    aws.deploy(CLUSTER + "dry_run = true")
    add(cluster, "training", "Pod", "job", max_runtime="2h")
    aws.run(20)
    assert "ml/job would be evicted" in said(aws, "ml/Pod/job")


def test_enroll_points_to_kubectl(aws, cluster, cli):
    assert cli("enroll", CHAT).refused("kubectl label")
