"""Forty regions retrain nightly as Airflow pods, which are deleted as they end. Two run out of memory."""

import pytest

from gpu_warden.core.units import MINUTE, SECOND
from gpu_warden.demo.regions import FAILURES_A_NIGHT, OUTGROWN, REGIONS, tries_from
from tests.kubernetes.scene import container, pod_spec, terminated

GIB = 2**30
GPU_HOURLY = 21.957642 / 8
MORNING = 6 * 60
pytestmark = pytest.mark.starts("2027-01-12T01:00Z")


def night(start):
    for place, region in enumerate(REGIONS):
        failures = FAILURES_A_NIGHT if region in OUTGROWN else 0
        for number, attempt in enumerate(tries_from(start + (place + 1) * MINUTE, failures, minutes=25), start=1):
            labels = {
                "dag_id": "pricing",
                "task_id": region,
                "run_id": "scheduled__2027-01-12",
                "try_number": str(number),
            }
            yield f"{region}-{number}", labels, *attempt


def play(scene, stack):
    """Between two looks, pods come and go. None is ever seen after its end."""
    living = set()
    for minute in range(0, MORNING, 5):
        due = {
            name: (labels, start)
            for name, labels, start, end, _ in night(stack.start)
            if start <= stack.at(minute) < end
        }
        for name in living - due.keys():
            scene.delete(name)
        for name in due.keys() - living:
            scene.pod(name, due[name][1], pod_spec(restartPolicy="Never"), labels=due[name][0])
        living = set(due)
        stack.run(minute + 1)


def remember(metrics, start, *, state_metrics, with_labels=False):
    for name, labels, began, end, succeeded in night(start):
        pod = {"namespace": "ml", "pod": name}
        main = pod | {"container": "main"}
        metrics.gpu("ml", name, began, end, 80 if succeeded else 2)
        metrics.add("container_memory_working_set_bytes", main, began, end, (11 if succeeded else 23.8) * GIB)
        if state_metrics:
            for resource, amount in (("nvidia_com_gpu", 1), ("memory", 16 * GIB)):
                request = main | {"resource": resource, "node": "gpu-0"}
                metrics.add("kube_pod_container_resource_requests", request, began, end, amount)
            metrics.add("kube_pod_start_time", pod, began, end, began.timestamp())
            reason = main | {"reason": "Completed" if succeeded else "OOMKilled"}
            metrics.add("kube_pod_container_status_terminated_reason", reason, end, end, 1)
        if with_labels:
            metrics.add("kube_pod_labels", pod | {f"label_{key}": text for key, text in labels.items()}, began, end, 1)
    metrics.store()


def problems(tasks):
    return {task["task"]: task["problems"] for task in tasks if task["problems"]}


@pytest.mark.parametrize(("state_metrics", "least_hours"), [(True, 2.5), (False, 2.25)])
def test_the_two_regions_are_named_by_the_first_morning(scene, metrics, stack, cli, state_metrics, least_hours):
    """Without kube-state-metrics, each try loses the minutes after our last look at it."""
    scene.apply_rbac()
    remember(metrics, stack.start, state_metrics=state_metrics)
    play(scene, stack)
    tasks = cli("jobs", "--json").data["tasks"]
    assert (len(tasks), problems(tasks).keys()) == (40, {f"pricing/{region}" for region in OUTGROWN})
    for (problem,) in problems(tasks).values():
        assert problem["headline"] == "runs out of memory"
        assert least_hours <= round(problem["gpu_hours_a_run"], 6) <= 2.5
        assert problem["dollars"] == pytest.approx(problem["gpu_hours_a_run"] * GPU_HOURLY)
        assert (
            "It requested 16 GiB of memory, with a limit of 24 GiB. The highest reading was 23.8 GiB"
            in problem["advice"]
        )
    told = [post.text for post in stack.slack.posts if "pricing/" in post.text]
    assert [
        ("3 attempts lost to out of memory" in text, region in text)
        for text, region in zip(told, OUTGROWN, strict=True)
    ] == [(True, True)] * 2


def test_with_no_stack_and_no_pod_left_prometheus_alone_tells_the_story(scene, metrics, aws, cli):
    scene.node()
    remember(metrics, aws.start, state_metrics=True, with_labels=True)
    aws.wait(MORNING)
    data = cli("workloads", "--kubeconfig", scene.plane.kubeconfig, "--prometheus", metrics.url, "--json").data
    found = {
        name: [(attempt["headline"], attempt["gpu_hours_a_run"]) for attempt in some]
        for name, some in problems(data["tasks"]).items()
    }
    assert found == {f"pricing/{region}": [("runs out of memory", pytest.approx(2.5))] for region in OUTGROWN}


def test_a_jobs_failed_pods_are_attempts_but_one_that_somebody_deleted_is_no_failure(scene, stack, cli):
    scene.apply_rbac()
    began = stack.start - 60 * MINUTE
    for name in ("failing", "cancelled"):
        (pod,) = scene.workload("jobs", name, began)
        end = stack.start - 30 * MINUTE
        if name == "cancelled":
            path = f"/api/v1/namespaces/ml/pods/{pod}"
            scene.ask("PATCH", path, {"metadata": {"finalizers": ["example.com/hold"]}})
            scene.ask("DELETE", path)
        scene.status(
            pod, phase="Failed", containerStatuses=[container("main", terminated(began, end + SECOND, "Error"))]
        )
    stack.run(1)
    scene.ask("PATCH", path, {"metadata": {"finalizers": None}})
    ends = {
        key.split("/")[-1]: record.state.attempts[0].end.name
        for key, record in stack.records("task").load().records.items()
    }
    assert ends == {"failing": "FAILED", "cancelled": "STOPPED"}
