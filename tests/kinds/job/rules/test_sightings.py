from dataclasses import replace

import pytest

from gpu_warden.core.facts.sighting import Phase, Sighting
from gpu_warden.kinds.job.rules.facts import End
from gpu_warden.kinds.job.rules.findings import findings_of
from gpu_warden.kinds.job.rules.sightings import pod_tasks
from tests.core.builders import at

GIB = 2**30


def airflow(number, start, until, phase=Phase.RUNNING, labels=None, **more):
    named = {"dag_id": "etl", "task_id": "fit", "run_id": "monday", "try_number": str(number)} | (labels or {})
    return pod(f"fit-{number}", start, until, phase, labels=named, **more)


def pod(name, start, until, phase=Phase.RUNNING, **more):
    known = {"gpus": 1, "hourly": 2, "memory_request": 8 * GIB, "memory_limit": 16 * GIB} | more
    return Sighting(namespace="ml", pod=name, phase=phase, started=at(start), until=at(until), **known)


def after(*looks, failed_jobs=None):
    tasks = {}
    for sightings in looks:
        tasks = pod_tasks("prod", sightings, tasks.values(), failed_jobs or {})
    return list(tasks.values())


def problems_after(*looks, **options):
    return [problem for task in after(*looks, **options) for problem in findings_of(task, at("00:00"))]


def test_a_pod_that_vanishes_has_not_failed_unless_another_try_follows():
    first = [airflow(1, "01:00", "02:00")]
    assert problems_after(first, []) == []
    [problem] = problems_after(first, [], [airflow(2, "05:00", "05:30")], [])
    assert (problem.headline, problem.dollars, problem.gpu_hours_a_run) == ("needs retries", 2, 1)
    assert "1 ended with no result on record, with 1 attempt lost to unknown failure" in problem.reason


def test_a_try_number_shows_tries_that_nobody_saw_and_their_cost_stays_unknown():
    [problem] = problems_after([airflow(4, "05:00", "05:30", Phase.SUCCEEDED)])
    assert "3 attempts lost to unknown failure. The cost of 3 attempts is left out" in problem.reason
    assert problem.dollars is None


def test_what_is_remembered_of_a_pod_without_its_labels_completes_its_sighting():
    remembered = Sighting(
        namespace="ml", pod="fit-1", phase=Phase.FAILED, reason="OOMKilled", until=at("02:30"), memory_peak=15.5 * GIB
    )
    [problem] = problems_after([airflow(1, "01:00", "02:00")], [], [remembered], [remembered])
    assert (problem.key, problem.dollars) == ("memory", 3)
    assert problem.advice.startswith(
        "It requested 8 GiB of memory, with a limit of 16 GiB. The highest reading was 15.5 GiB."
    )


def test_a_later_sighting_that_knows_less_changes_nothing():
    killed = [airflow(1, "01:00", "02:00", Phase.FAILED, reason="OOMKilled")]
    vague = [airflow(1, "01:00", "04:00", Phase.GONE, hourly=None, memory_request=None)]
    assert after(killed, vague) == after(killed)


@pytest.mark.parametrize(("peak", "key"), [(15.9, "memory"), (12, "retries")])
def test_a_failed_try_that_was_at_its_memory_limit_ran_out(peak, key):
    looks = [airflow(1, "01:00", "02:00", memory_peak=peak * GIB)], [airflow(2, "02:05", "02:30")], []
    assert [problem.key for problem in problems_after(*looks)] == [key]


def test_running_a_task_again_after_a_success_is_no_retry():
    tries = [airflow(1, "01:00", "02:00", Phase.SUCCEEDED), airflow(2, "02:05", "03:00", Phase.SUCCEEDED)]
    assert problems_after(tries) == []


def test_each_mapped_index_is_a_task_and_each_run_id_a_run():
    labels = [{"map_index": "0"}, {"map_index": "1"}, {"map_index": "1", "run_id": "tuesday"}, {"map_index": "-1"}]
    tasks = after([airflow(1, "01:00", "02:00", Phase.FAILED, labels=extra) for extra in labels])
    assert {task.resource.name: len(task.runs) for task in tasks} == {"etl/fit[0]": 1, "etl/fit[1]": 2, "etl/fit": 1}


def test_the_jobs_of_a_cron_job_are_runs_of_one_task_and_a_jobs_pods_are_its_tries():
    [task] = after(
        [
            pod("a", "01:00", "01:30", Phase.FAILED, job="fit-1", cron_job="fit"),
            pod("b", "01:31", "01:50", Phase.FAILED, job="fit-1", cron_job="fit"),
            pod("c", "02:00", "02:30", Phase.SUCCEEDED, job="fit-2", cron_job="fit"),
            pod("server", "02:00", "02:30"),
        ]
    )
    assert (task.resource.id, [len(run) for run in task.runs]) == ("task/kubernetes/prod/ml/fit", [2, 1])


@pytest.mark.parametrize(
    ("reason", "is_spot", "end"),
    [
        ("DeadlineExceeded Pod was active too long", False, End.TIMED_OUT),
        ("Error grpc.DeadlineExceeded", False, End.FAILED),
        ("Error torch.OutOfMemoryError", False, End.OUT_OF_MEMORY),
        ("Evicted The node was low on resource: memory.", False, End.OUT_OF_MEMORY),
        ("Terminated in response to imminent node shutdown", True, End.INTERRUPTED),
        ("Terminated in response to imminent node shutdown", False, End.FAILED),
    ],
)
def test_kubernetes_reasons_have_causes(reason, is_spot, end):
    [task] = after([pod("a", "01:00", "02:00", Phase.FAILED, job="fit", reason=reason, is_spot=is_spot)])
    assert task.attempts[0].end is end


def test_a_pod_that_its_job_deleted_at_its_deadline_timed_out():
    [task] = after([pod("a", "01:00", "02:00", job="fit")], [], failed_jobs={"ml/fit": "DeadlineExceeded"})
    assert task.attempts[0].end is End.TIMED_OUT


def test_one_failure_of_a_jobs_four_workers_is_one_run():
    def job(name, start, until):
        indexes = ({"batch.kubernetes.io/job-completion-index": str(index)} for index in range(4))
        return [
            pod(f"{name}-{n}", start, until, Phase.FAILED, job=name, cron_job="ddp", labels=index)
            for n, index in enumerate(indexes)
        ]

    assert problems_after(job("ddp-1", "01:00", "02:00")) == []
    [problem] = problems_after(job("ddp-1", "01:00", "02:00"), job("ddp-2", "07:00", "08:00"))
    assert (problem.reason[:18], problem.gpu_hours_a_run) == ("Of 2 affected runs", 4)


def test_a_short_task_is_not_slow_for_having_been_seen_earlier_in_its_run():
    def run(hour, minute):
        seen = airflow(1, f"{hour:02}:{minute:02}", f"{hour:02}:05", labels={"run_id": str(hour)})
        return [replace(seen, pod=f"fit-{hour}")]

    assert problems_after(*(run(hour, 4) for hour in range(1, 9)), run(9, 1), []) == []
