"""Each recipe's patch, on a real API server. No operator runs, so these show what we write and not its effect."""

import shlex
from contextlib import suppress
from subprocess import CalledProcessError

import pytest

from gpu_warden.core.units import HOUR, MINUTE
from tests.kinds.workload.stories import seen_labelled
from tests.kubernetes.scene import container, owned_by, path_of, pod_spec, terminated
from tests.kubernetes.story import CLOSED_TO_11, NOTE
from tests.stories import lose_record

PAUSED = "autoscaling.keda.sh/paused-replicas"
RETAIN = "persistentVolumeClaimRetentionPolicy"
SUSPENDED = ({"suspend": True}, {})
RUN_POLICY = ({"runPolicy": {"backoffLimit": 3, "suspend": True}}, {})


def contents(scene, plural, name):
    item = scene.get(plural, name)
    return item["spec"], {key: text for key, text in item["metadata"].get("annotations", {}).items() if key != NOTE}


@pytest.mark.parametrize(
    ("plural", "role", "spec", "when_parked"),
    [
        ("leaderworkersets", "dev", {"replicas": 2}, ({"replicas": 0}, {})),
        ("notebooks", "dev", {}, ({}, {"kubeflow-resource-stopped": "2027-01-12T10:10:00Z"})),
        ("inferenceservices", "dev", {}, ({}, {"serving.kserve.io/stop": "true"})),
        ("rayclusters", "dev", {}, SUSPENDED),
        (
            "rayjobs",
            "training",
            {"shutdownAfterJobFinishes": True},
            ({"shutdownAfterJobFinishes": True, "suspend": True}, {}),
        ),
        ("jobsets", "training", {"suspend": False}, SUSPENDED),
        ("trainjobs", "training", {}, SUSPENDED),
        *(
            (f"{name}jobs", "training", {"runPolicy": {"backoffLimit": 3}}, RUN_POLICY)
            for name in ("pytorch", "tf", "mpi", "xgboost", "jax")
        ),
    ],
)
def test_an_operators_object_is_parked_by_its_own_switch_and_left_as_it_was(
    story, scene, aws, cli, plural, role, spec, when_parked
):
    story.custom(plural, "one", role, spec)
    aws.run(11)
    assert contents(scene, plural, "one") == when_parked
    assert cli("start", "--stopped-since", "1h", "--yes").status == 0
    aws.run(16)
    assert contents(scene, plural, "one") == ({"suspend": False} if plural == "rayclusters" else spec, {})
    assert story.note("one", plural) is None


@pytest.mark.parametrize("before", [{}, {PAUSED: "0"}, {PAUSED: "2"}])
def test_kedas_own_annotation_is_switched_and_left_as_it_was(story, scene, aws, before):
    scene.label_namespace("inference", annotations=CLOSED_TO_11)
    story.workload("deployments", "chat", None, replicas=2)
    scene.create("scaledobjects", "scaler", {"scaleTargetRef": {"name": "chat"}}, annotations=before)
    aws.run(11)
    assert (story.replicas(), contents(scene, "scaledobjects", "scaler")[1]) == (2, {PAUSED: "0"})
    aws.run(41)
    assert (story.replicas(), contents(scene, "scaledobjects", "scaler")[1]) == (2, before)
    assert story.note("scaler", "scaledobjects") is None


@pytest.mark.parametrize(
    ("plural", "role"), [("leaderworkersets", "dev"), ("notebooks", "dev"), ("jobsets", "training")]
)
def test_the_command_in_the_message_wakes_it(story, scene, aws, plural, role):
    spec = {"replicas": 2} if plural == "leaderworkersets" else {}
    story.custom(plural, "one", role, spec)
    aws.run(11)
    _, *arguments = shlex.split(story.last_message().partition("Or: ")[2].splitlines()[0])
    scene.kubectl(*arguments)
    aws.run(30)
    assert (contents(scene, plural, "one"), len(story.headlines())) == ((spec, {}), 2)


@pytest.mark.parametrize(
    ("plural", "role", "namesake"),
    [("leaderworkersets", "dev", {"replicas": 8}), ("jobsets", "training", {"suspend": True})],
)
def test_the_command_in_the_message_changes_no_namesake(story, scene, aws, plural, role, namesake):
    story.custom(plural, "one", role, {"replicas": 1})
    aws.run(11)
    _, *arguments = shlex.split(story.last_message().partition("Or: ")[2].splitlines()[0])
    scene.ask("DELETE", f"{path_of(plural)}/one")
    scene.create(plural, "one", namesake)
    with pytest.raises(CalledProcessError):
        scene.kubectl(*arguments)
    assert scene.get(plural, "one")["spec"] == namesake


@pytest.mark.parametrize(("since_set_to", "afterwards"), [("0", "2"), ("8", "8")])
def test_the_command_in_the_message_changes_no_value_that_was_set_since(story, scene, aws, since_set_to, afterwards):
    scene.label_namespace("dev")
    story.workload("deployments", "chat", None)
    scene.create("scaledobjects", "scaler", {"scaleTargetRef": {"name": "chat"}}, annotations={PAUSED: "2"})
    aws.run(11)
    _, *arguments = shlex.split(story.last_message().partition("Or: ")[2].splitlines()[0])
    scene.patch("scaledobjects", "scaler", {"metadata": {"annotations": {PAUSED: since_set_to}}})
    with suppress(CalledProcessError):
        scene.kubectl(*arguments)
    assert contents(scene, "scaledobjects", "scaler")[1] == {PAUSED: afterwards}


def test_a_switch_without_the_label_is_named_before_any_warning(story, scene, aws):
    story.workload("deployments", "chat", "dev")
    scene.create("scaledobjects", "scaler", {"scaleTargetRef": {"name": "chat"}})
    aws.run(30)
    assert story.headlines() == [(0, "ml/chat is left running")]
    assert all(words in story.last_message() for words in ("ScaledObject scaler", "only an object that has its label"))


def test_under_kueue_its_workload_is_made_inactive(story, scene, aws):
    scene.label_namespace("training")
    job = story.custom("jobsets", "train", "training", {}, labels={"kueue.x-k8s.io/queue-name": "gpus"})
    aws.run(1)
    assert "Kueue would resume it" in story.last_message()
    scene.create("workloads", "jobset-train", {"active": True}, **owned_by(job))
    aws.run(16)
    assert (scene.get("jobsets", "train")["spec"], scene.get("workloads", "jobset-train")["spec"]) == (
        {},
        {"active": False},
    )


def test_what_a_park_would_harm_is_reported_and_left(story, scene, aws):
    story.workload("statefulsets", "deletes", "dev")
    scene.patch("statefulsets", "deletes", {"spec": {RETAIN: {"whenScaled": "Delete"}}})
    story.custom("leaderworkersets", "group", "dev", {"leaderWorkerTemplate": {RETAIN: {"whenDeleted": "Delete"}}})
    story.custom("rayjobs", "ray", "training", {})
    story.workload("jobs", "as-dev", "dev")
    unknown = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "volcano", "uid": "1"}}
    story.pod("volcano-0", labels={"gpu-warden": "training"}, **owned_by(unknown))
    seen_labelled("workload/research/ml/Job/volcano", "training", since=story.long_ago)
    story.custom("rayjobs", "guest", "training", {"shutdownAfterJobFinishes": True, "clusterSelector": {"a": "b"}})
    aws.run(30)
    (post,) = aws.slack.posts
    assert post.text.count("is left running ·") == 6
    for words in ("whenScaled to Retain", "whenDeleted to Retain", "KubeRay", "gpu-warden=training", "no safe way"):
        assert words in post.text
    assert (story.replicas("deletes", "statefulsets"), story.note("group", "leaderworkersets")) == (1, None)


def test_a_jupyterhub_server_is_evicted_and_its_user_starts_it_again(story, scene, aws, cli):
    scene.label_namespace("dev")
    spec = pod_spec(volumes=[scene.volume("home", csi={"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"})])
    story.pod("jupyter-vision", spec, labels={"component": "singleuser-server"})
    aws.run(11)
    story.settle(0)
    assert 'are not affected: "home". Its user can start it again in JupyterHub.' in aws.slack.posts[0].text
    assert cli("start", "jupyter-vision").refused("was evicted")
    aws.run(71)
    scene.create("pods", "jupyter-vision", spec, labels={"component": "singleuser-server"})
    story.settle(1)
    aws.run(150)
    assert [headline for _, headline in story.headlines()] == [
        "ml/jupyter-vision will be evicted in 10m",
        "ml/jupyter-vision was evicted",
    ]
    assert cli("savings", "--json").data["freed_gpu_hours"] == 1


def test_a_bare_pod_is_evicted_only_as_a_zombie_or_after_its_max_runtime(story, scene, aws, cli):
    scene.label_namespace("training")
    airflow = {"dag_id": "nightly", "task_id": "train", "run_id": "monday"}
    story.pod("only-idle")
    story.pod("too-long", annotations={"gpu-warden/max-runtime": "3h 20m"})
    story.pod("first-try", labels=airflow | {"try_number": "1"})
    story.pod("second-try", labels=airflow | {"try_number": "2"})
    story.pod("finished", pod_spec(sidecar="proxy", restartPolicy="Never"))
    main = container("main", terminated(story.long_ago, aws.start - 15 * MINUTE))
    scene.status("finished", containerStatuses=[main, container("proxy", {"running": {}})])

    def evicted():
        pods = scene.ask("GET", path_of("pods"))["items"]
        return {pod["metadata"]["name"] for pod in pods if "deletionTimestamp" in pod["metadata"]}

    for minute, gone in ((10, set()), (20, {"first-try"}), (25, {"first-try", "too-long"})):
        aws.run(minute)
        assert evicted() == gone
    aws.run(30)
    story.settle(2)
    aws.run(241)
    assert cli("savings", "--json").data["freed_gpu_hours"] == pytest.approx(215 / 60)  # of the one that had finished
    assert {pod["metadata"]["name"] for pod in scene.ask("GET", path_of("pods"))["items"]} == {
        "only-idle",
        "second-try",
    }


@pytest.mark.parametrize("case", ["an older pod has a higher try", "no readings", "its GPU works"])
def test_a_zombie_must_be_proven(story, scene, aws, case):
    scene.label_namespace("training")
    if "try" in case:
        airflow = {"dag_id": "nightly", "task_id": "train", "run_id": "monday"}
        story.pod("train", labels=airflow | {"try_number": "1"})
        scene.pod("yesterday", story.long_ago - 20 * HOUR, labels=airflow | {"try_number": "2"})
    else:
        scene.pod("train", story.long_ago, pod_spec(sidecar="upload", restartPolicy="Never"))
        main = container("main", terminated(story.long_ago, aws.start - HOUR))
        scene.status("train", containerStatuses=[main, container("upload", {"running": {}})])
    if "GPU" in case:
        story.idle("train", story.long_ago)
        story.idle("train", story.long_ago, metrics=["gpu_utilization"], percent=90)
    aws.run(30)
    assert not [headline for _, headline in story.headlines() if "evicted" in headline]


def test_requests_cpu_work_and_missing_cpu_readings_each_keep_a_workload_up(story, scene, aws, metrics):
    end = aws.start + HOUR
    head_cores = {"head-works": 2, "answers": 0.1, "unmeasured": None, "idle": 0.1}

    for name, cores in head_cores.items():
        owner = story.custom("rayclusters", name, "dev", {})
        scene.pod(f"{name}-head", story.long_ago, pod_spec(gpus=0, node="cpu-0"), **owned_by(owner))
        metrics.gpu("ml", f"{name}-0", story.long_ago, end, 0)
        metrics.cadvisor("ml", f"{name}-0", story.long_ago, end, cores=0.1)
        metrics.cadvisor("ml", f"{name}-head", story.long_ago, end, cores)
    server = {"namespace": "ml", "pod": "answers-0"}
    metrics.add("vllm:request_success_total", server, story.long_ago, end, lambda ago: (240 - ago) // 50)
    metrics.store()
    aws.deploy(f'[[cluster]]\nname = "research"\nprometheus = "{metrics.url}"')
    aws.run(1)
    assert metrics.queries() <= 12
    aws.run(40)
    assert [name for name in head_cores if story.note(name, "rayclusters")] == ["idle"]
    assert (0, "ml/unmeasured is missing metrics, so it is not parked") in story.headlines()


@pytest.mark.parametrize("is_record_lost", [False, True])
def test_a_deployment_whose_scaledobject_is_deleted_is_woken_by_its_own_replicas(story, scene, aws, is_record_lost):
    scene.label_namespace("inference", annotations=CLOSED_TO_11)
    story.workload("deployments", "chat", None, replicas=2)
    scene.create("scaledobjects", "scaler", {"scaleTargetRef": {"name": "chat"}})
    aws.run(11)
    scene.patch("deployments", "chat", {"spec": {"replicas": 0}}, by="keda")
    story.settle(0)
    if is_record_lost:
        lose_record(aws, "workload", "workload/research/ml/Deployment/chat")
        aws.run(16)
    scene.ask("DELETE", f"{path_of('scaledobjects')}/scaler")
    aws.run(41)
    assert story.replicas() == 2


@pytest.mark.parametrize("case", ["its pod has gone", "scrapes failed"])
def test_cpu_work_that_is_easy_to_miss_keeps_a_workload_up(story, scene, aws, metrics, case):
    """A worker uses 16 cores from minute 1 to minute 8."""
    end = aws.start + HOUR
    owner = story.custom("rayclusters", "ray", "dev", {})
    scene.pod("worker", story.long_ago, pod_spec(gpus=0, node="cpu-0"), **owned_by(owner))
    metrics.gpu("ml", "ray-0", story.long_ago, end, 0)

    def seconds(ago):
        is_missing = case == "scrapes failed" and 52 <= ago <= 59
        return None if is_missing else 240 - ago + 960 * min(7, max(0, 59 - ago))

    for pod, value in (("ray-0", lambda ago: 240 - ago), ("worker", seconds)):
        labels = {"namespace": "ml", "pod": pod, "container": "main"}
        metrics.add("container_cpu_usage_seconds_total", labels, story.long_ago, end, value)
        metrics.cadvisor("ml", pod, story.long_ago, end, cores=None)
    metrics.store()
    aws.deploy(f'[[cluster]]\nname = "research"\nprometheus = "{metrics.url}"')
    aws.run(9)
    if case == "its pod has gone":
        scene.delete("worker")
    aws.run(50)
    assert (story.headlines()[0], story.note("ray", "rayclusters")) == ((0, "ml/ray will be parked in 10m"), None)


def test_an_inferenceservice_has_callers_also_if_it_is_labelled_dev(story, aws):
    story.custom("inferenceservices", "one", "dev", {})
    aws.run(1)
    assert "callers get errors" in story.last_message()
