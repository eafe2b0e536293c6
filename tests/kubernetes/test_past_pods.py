"""What kube-state-metrics remembers, beside what the function saw itself."""

import pytest

from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.simulator.services.base import Refused
from tests.conftest import TUESDAY as START
from tests.kubernetes.scene import pod_spec


def airflow(number, **more):
    return {"dag_id": "etl", "task_id": "fit", "run_id": "monday", "try_number": str(number), **more}


@pytest.fixture
def remember(scene, metrics):
    scene.apply_rbac()

    def add(name, began, end, reason=None, last_reason=None, labels=None, job=None):
        pod = {"namespace": "ml", "pod": name, "uid": str(began)}
        main = pod | {"container": "main"}
        series = {
            "container_resource_requests": main | {"resource": "nvidia_com_gpu", "node": "gpu-0"},
            "container_status_last_terminated_reason": last_reason and main | {"reason": last_reason},
            "labels": labels and pod | {f"label_{key}": text for key, text in labels.items()},
            "owner": job and pod | {"owner_kind": "Job", "owner_name": job},
        }
        for metric in filter(series.get, series):
            metrics.add(f"kube_pod_{metric}", series[metric], began, end, 1)
        metrics.add("kube_pod_start_time", pod, began, end, began.timestamp())
        if reason:
            metrics.add("kube_pod_container_status_terminated_reason", main | {"reason": reason}, end, end, 1)

    return add


def ends(stack):
    records = stack.records("task").load().records.values()
    return {record.resource.name: [attempt.end.name for attempt in record.state.attempts] for record in records}


def test_tries_with_one_pod_name_and_fewer_labels_each_get_their_own_end(scene, metrics, stack, remember):
    remember("fit", START, stack.at(12), "OOMKilled")
    remember("fit", stack.at(14), stack.at(22), "Completed", labels=airflow(2))
    metrics.store()
    for number, began, seen_until in ((1, 0, 11), (2, 14, 21)):
        scene.pod("fit", stack.at(began), pod_spec(restartPolicy="Never"), labels=airflow(number, map_index="3"))
        stack.run(seen_until)
        scene.delete("fit")
    stack.run(30)
    assert ends(stack) == {"etl/fit[3]": ["OUT_OF_MEMORY", "SUCCEEDED"]}


def test_a_cron_jobs_past_runs_are_one_task_and_an_earlier_restart_is_not_a_pods_end(metrics, stack, remember):
    for back, how in ((9, {"reason": "Error"}), (6, {"reason": "Error"}), (3, {"last_reason": "OOMKilled"})):
        began = START - back * HOUR
        job = f"nightly-{began.timestamp() // 60:.0f}"
        remember(f"{job}-x7k2m", began, began + HOUR, job=job, **how)
    metrics.store()
    stack.run(1)
    assert ends(stack) == {"nightly": ["FAILED", "FAILED", "UNSEEN"]}


@pytest.mark.with_failures
def test_past_pods_that_could_not_be_stored_are_read_again(metrics, stack, remember):
    def throttle_tasks(call):
        if call.operation == "PutItem" and call.request["Item"]["pk"]["S"] == "task":
            raise Refused("ThrottlingException")

    remember("fit", START - 3 * HOUR, START - 2 * HOUR, "OOMKilled", labels=airflow(1))
    metrics.store()
    stack.calls.before.append(throttle_tasks)
    stack.run(1)
    stack.calls.before.clear()
    stack.run(6)
    assert ends(stack) == {"etl/fit": ["OUT_OF_MEMORY"]}


def test_a_superseded_try_stays_a_finding_after_the_later_one_has_gone(scene, stack, remember, cli):
    for number in (1, 2):
        scene.pod(f"fit-{number}", START - 10 * MINUTE, labels=airflow(number))
    stack.run(1)
    scene.delete("fit-2")
    stack.run(6)
    (held,) = cli("audit", "--json").data["workloads"]
    assert (held["name"], held["findings"]) == ("ml/etl/fit", ["is an old Airflow try that still runs"])
