"""The life cycle of our own stop, for every kind that has one. Each resource is due at minute 10."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from gpu_warden.aws.clients import as_tags
from gpu_warden.clock import now
from gpu_warden.core.history import Event
from gpu_warden.core.units import HOUR
from gpu_warden.demo.nightly import training_job
from gpu_warden.simulator.switchboard import Crash, Refused
from gpu_warden.store.actions import read_actions
from tests.kinds.workload.stories import CHAT, CLUSTER, add
from tests.stories import HOURS, history, minutes, said


class Due(NamedTuple):
    kind: str
    id: str
    operation: str
    start_again: Callable[[], None] | None = None
    run_on: Callable[[], None] | None = None  # as if the call had had no effect


def host(aws):
    aws.schedules = {"sweep": 5}
    instance = aws.host(busy_until=-100)
    return Due("host", instance.id, "StopInstances", start_again=lambda: instance.become("running", now()))


def notebook(aws):
    aws.schedules = {"endpoints": 5}
    lab = aws.sagemaker.add_notebook(
        "lab", "ml.g5.xlarge", {"gpu-warden": "dev", HOURS: "daily 08:00-10:10"}, aws.at(-60)
    )
    return Due(
        "notebook",
        "notebook/lab",
        "StopNotebookInstance",
        start_again=lambda: lab.update(NotebookInstanceStatus="InService", LastModifiedTime=now()),
        run_on=lambda: lab.update(NotebookInstanceStatus="InService", LastModifiedTime=aws.at(-60)),
    )


def job(aws):
    aws.schedules = {"jobs": 5}
    tags = as_tags({"gpu-warden": "training", "gpu-warden:max-runtime": "70m"})
    described = training_job(aws, "long", (aws.at(-60), aws.at(500), True), Tags=tags)
    before = dict(described)
    return Due("job", "job/long", "StopTrainingJob", run_on=lambda: described.update(before))


def in_a_cluster(aws):
    aws.deploy(CLUSTER)
    aws.schedules = {"clusters": 5}
    return aws.cluster()


def deployment(aws):
    cluster = in_a_cluster(aws)
    chat = add(cluster)
    woken = {"metadata": {"annotations": {"gpu-warden/parked": None}}, "spec": {"replicas": 1}}
    return Due("workload", CHAT, "PatchObject", start_again=lambda: cluster.change(chat, woken, by="kubectl"))


def bare_pod(aws):
    add(in_a_cluster(aws), "training", "Pod", age=2 * HOUR, max_runtime="1h")
    return Due("workload", "workload/research/ml/Pod/chat", "EvictPod")


EVERY_KIND = [host, notebook, job, deployment, bare_pod]


def is_the_stop(call, due):
    return call.operation == due.operation and call.writes


def entries(aws, due, event):
    return [entry for entry in history(aws, due.id) if entry.event is event]


def stop_of(aws, due):
    records = aws.records(due.kind)
    record = records.get(due.id)
    state = record.state if record else records.blank
    return state.park if due.kind == "workload" else state.stop


def findings(aws, due):
    return [finding.code for finding in aws.records(due.kind).get(due.id).findings]


def fail_the_stop(aws, due, status):
    def fail(call):
        if is_the_stop(call, due):
            raise Refused("No", status=status)

    aws.calls.before.append(fail)


def die_after_the_stop(aws, due):
    calls = []

    def die(call):
        if any(is_the_stop(earlier, due) for earlier in calls):
            aws.calls.before.remove(die)
            raise Crash
        calls.append(call)

    aws.calls.before.append(die)


def places_used(aws):
    return len(read_actions(aws.deployment.table).times)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_refused_stop_is_a_finding_and_uses_no_place_of_the_cap(aws, kind):
    due = kind(aws)
    fail_the_stop(aws, due, status=403)
    aws.run(11)
    assert "refused" in findings(aws, due)
    assert stop_of(aws, due) is None
    assert places_used(aws) == 0


@pytest.mark.parametrize("kind", [deployment, bare_pod])
def test_a_park_that_a_change_overtakes_is_no_finding_and_uses_no_place(aws, kind):
    due = kind(aws)
    fail_the_stop(aws, due, status=409)
    aws.run(11)
    assert findings(aws, due) == []
    assert stop_of(aws, due) is None
    assert places_used(aws) == 0


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_stop_that_may_have_worked_keeps_its_intent_and_its_place(aws, kind):
    due = kind(aws)
    fail_the_stop(aws, due, status=500)
    aws.run(11)
    assert not stop_of(aws, due).confirmed
    assert places_used(aws) == 1


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_stop_whose_run_died_is_recorded_once_with_its_own_reason(aws, kind):
    due = kind(aws)
    die_after_the_stop(aws, due)
    aws.run(11)
    intent = stop_of(aws, due)
    aws.run(40)
    (entry,) = entries(aws, due, Event.STOPPED)
    assert not intent.confirmed
    assert entry.at == intent.at
    assert entry.reason == intent.reason
    assert not entry.is_unseen


@pytest.mark.parametrize("kind", [host, notebook, deployment])
def test_a_restart_ends_the_credit_of_a_stop_that_was_never_confirmed(aws, kind):
    due = kind(aws)
    die_after_the_stop(aws, due)
    aws.run(11)
    due.start_again()
    aws.run(40)
    assert len(entries(aws, due, Event.STARTED)) == 1
    assert stop_of(aws, due) is None


def test_a_termination_ends_the_credit_of_a_stop_that_was_never_confirmed(aws):
    due = host(aws)
    die_after_the_stop(aws, due)
    aws.run(11)
    aws.session.client("ec2").terminate_instances(InstanceIds=[due.id])
    aws.run(40)
    assert len(entries(aws, due, Event.GONE)) == 1


def test_losing_its_cluster_ends_the_credit_of_a_park_that_was_never_confirmed(aws):
    due = deployment(aws)
    aws.run(10)
    die_after_the_stop(aws, due)
    aws.run(11)
    assert not stop_of(aws, due).confirmed
    aws.deploy(CLUSTER.replace("research", "other"))
    aws.cluster("other")
    aws.run(40)
    assert len(entries(aws, due, Event.GONE)) == 1


def test_a_park_that_was_never_made_leaves_no_start_in_its_history(aws):
    due = deployment(aws)
    fail_the_stop(aws, due, status=500)
    aws.run(11)
    aws.calls.before.clear()
    aws.run(25)
    assert entries(aws, due, Event.STARTED) == []
    assert stop_of(aws, due).confirmed


@pytest.mark.parametrize("kind", [notebook, job])
def test_a_stop_that_had_no_effect_is_a_finding_and_earns_nothing(aws, kind):
    due = kind(aws)
    aws.run(11)
    due.run_on()
    aws.run(90)
    assert findings(aws, due) == ["refused"]
    assert "AWS refuse" not in said(aws, due.id)
    assert [entry.is_unseen for entry in entries(aws, due, Event.STOPPED)] == [True]
    assert minutes(aws, [entry.at for entry in entries(aws, due, Event.WARNED)]) == [0]
