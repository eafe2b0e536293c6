"""Traffic, files and protections, as the simulated cluster and Container Insights show them."""

import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import DAY, SECOND
from gpu_warden.simulator.services.kubernetes import HOME, NVME
from tests.kinds.workload.stories import CHAT, add, parks, pod_of
from tests.stories import once_before, posted, said, told


@pytest.mark.parametrize(
    ("role", "load", "minutes"),
    [
        ("dev", {"network": 0.4, "disk": 1.9}, [10]),
        ("dev", {"network": 80}, []),
        ("dev", {"disk": 80}, []),
        ("inference", {"network": 0.1}, []),
        ("inference", {"network": 0.0003}, [10]),
    ],
)
def test_network_and_disk_are_work(aws, cluster, role, load, minutes):
    box = add(cluster, role, "StatefulSet", hours="daily 08:00-10:00")
    box.work(2, since=aws.start - DAY, **{"network": 0} | load)
    aws.run(30)
    assert parks(aws, "workload/research/ml/StatefulSet/chat") == minutes


@pytest.mark.parametrize(
    "metric", ["pod_network_rx_bytes", "pod_network_tx_bytes", "node_diskio_io_service_bytes_total"]
)
def test_without_any_one_series_it_is_reported(aws, cluster, metric):
    add(cluster)
    aws.cloudwatch.series = {key: series for key, series in aws.cloudwatch.series.items() if metric not in key}
    aws.run(30)
    assert parks(aws) == []
    assert posted(aws, CHAT, "blind") == [0]


def test_a_pod_that_works_costs_only_its_two_series(aws, cluster):
    add(cluster).work(90, since=aws.start - DAY)
    aws.run(1)
    assert aws.cloudwatch.billed_reads == 1 + 2  # and one listing


@pytest.mark.parametrize(("lag", "minutes"), [(2, [10]), (4, [])])
def test_readings_that_always_come_late_bring_one_finding_and_no_warning(aws, cluster, lag, minutes):
    add(cluster)
    aws.cloudwatch.series = {key: series._replace(lag=lag) for key, series in aws.cloudwatch.series.items()}
    aws.run(90)
    assert parks(aws) == minutes
    assert len(told(aws, CHAT)) == (2 if minutes else 1)


def test_readings_that_grow_old_during_the_run_park_nothing_until_the_next(aws, cluster):
    add(cluster)
    aws.run(10)
    once_before(aws, "PatchObject", lambda: aws.wait((now() - aws.start + 100 * SECOND).total_seconds() / 60))
    aws.run(20)
    assert parks(aws) == [15]


@pytest.mark.parametrize(("volumes", "is_evicted"), [([HOME], True), ([], False), ([HOME, NVME], False)])
def test_a_jupyterhub_server_needs_a_network_volume_and_its_user_hears(aws, cluster, volumes, is_evicted):
    server = add(cluster, "dev", "Pod", "jupyter-vision", labels={"component": "singleuser-server"})
    server.item["metadata"]["annotations"]["hub.jupyter.org/username"] = "vision@example.com"
    cluster.namespaces["ml"]["metadata"]["annotations"] = {"gpu-warden/owner": "platform"}
    server.mount(*volumes)
    aws.run(30)
    assert server.evicted is is_evicted
    assert "$1.01/h · owner vision@example.com" in said(aws, "jupyter-vision")


@pytest.mark.parametrize("status", [403, 500])
def test_while_volumes_cannot_be_listed_only_what_has_no_claim_is_parked(aws, cluster, status):
    claiming = add(cluster)
    plain = add(cluster, name="plain")
    plain.mount()
    aws.calls.refuse("GetObjects", "No", naming="persistentvolumes", status=status)
    aws.run(30)
    assert claiming.wanted == 1
    assert plain.wanted == 0


@pytest.mark.parametrize(
    "metadata", [{"labels": {"gpu-warden": "off"}}, {"annotations": {"gpu-warden/snooze-until": "2027-01-14"}}]
)
@pytest.mark.parametrize("is_last_moment", [False, True])
def test_a_protection_on_a_pod_beats_its_owners_label(aws, cluster, metadata, is_last_moment):
    chat = add(cluster, snooze_until="2027-01-01")
    aws.run(10)
    if is_last_moment:
        once_before(aws, "PatchObject", lambda: pod_of(chat)["metadata"].update(metadata))  # the dry run
    else:
        pod_of(chat)["metadata"].update(metadata)
    aws.run(200)
    assert parks(aws) == []


def test_a_new_namespace_label_gives_what_runs_there_its_whole_window(aws, cluster):
    add(cluster, None)
    aws.run(20)
    cluster.namespaces["ml"]["metadata"]["labels"]["gpu-warden"] = "dev"
    aws.run(200)
    assert parks(aws) == [140]


@pytest.mark.parametrize("role", [None, "inference"])
def test_that_it_may_have_callers_is_said_once_though_its_traffic_comes_and_goes(aws, cluster, role):
    chat = add(cluster, role, hours="daily 06:00-23:00")
    for hour in range(0, 12, 3):
        chat.work(0, since=aws.at(60 * hour - 5), network=0.1)
        chat.work(0, since=aws.at(60 * hour - 3))
    aws.run(12 * 60)
    assert told(aws, CHAT, "may have callers") == [0]
