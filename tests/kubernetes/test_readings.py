"""The simulated cluster, read through a real Prometheus. Each story has a twin in which the park goes ahead."""

import pytest

from gpu_warden.core.units import HOUR, MINUTE, SECOND
from tests.conftest import TUESDAY as START
from tests.kinds.workload.stories import add, add_pod, pod_of
from tests.kubernetes.scene import container, terminated
from tests.stories import said

LONG_AGO = START - 3 * HOUR
END = START + HOUR
MB = 1_000_000


@pytest.fixture
def cluster(aws, metrics):
    aws.deploy(f'cluster = [{{ name = "research", prometheus = "{metrics.url}" }}]')
    aws.schedules = {"clusters": 5}
    return aws.cluster()


def measure(metrics, pod, gpu=0, end=END, **load):
    name = pod["metadata"]["name"]
    node = load.pop("node", pod["spec"]["nodeName"])
    if gpu is not None:
        metrics.gpu("ml", name, LONG_AGO, end, gpu, Hostname=node, UUID=f"GPU-{node}")
    metrics.cadvisor("ml", name, LONG_AGO, end, node=node, **load)


def is_parked(aws, metrics, workload, by=30):
    metrics.store()
    aws.run(by)
    return not workload.wanted


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ({}, True),
        ({"network": 80 * MB}, False),
        ({"disk": 80 * MB}, False),
        ({"network": None}, False),
        ({"disk": None}, False),
    ],
    ids=str,
)
def test_a_finished_pod_stays_while_its_sidecar_may_be_uploading(aws, cluster, metrics, load, expected):
    train = add(cluster, "training", "Pod", "train")
    pod = pod_of(train)
    pod["spec"]["restartPolicy"] = "Never"
    pod["spec"]["containers"].append({"name": "upload"})
    ended = container("main", terminated(LONG_AGO, START - 20 * MINUTE))
    pod["status"]["containerStatuses"] = [ended, container("upload", {"running": {}})]
    measure(metrics, pod, gpu=None, cores=0.4, **load)
    assert is_parked(aws, metrics, train) is expected


@pytest.mark.parametrize(("limit", "expected"), [("500m", False), ("4", True)])
def test_a_pod_at_its_cpu_limit_works(aws, cluster, metrics, limit, expected):
    job = add(cluster, "training", "Job")
    pod_of(job)["spec"]["containers"][0]["resources"]["limits"]["cpu"] = limit
    measure(metrics, pod_of(job), cores=0.5)
    assert is_parked(aws, metrics, job) is expected


@pytest.mark.parametrize(("cores", "expected"), [(0.6, False), (0.01, True)])
def test_forty_workers_count_together(aws, cluster, metrics, cores, expected):
    ray = add(cluster, "dev", "RayCluster")
    measure(metrics, pod_of(ray))
    for number in range(40):
        measure(metrics, add_pod(ray, f"worker-{number}"), gpu=None, cores=cores)
    assert is_parked(aws, metrics, ray) is expected


@pytest.mark.parametrize(("cores", "expected"), [(0.3, True), (0.4, False)])
def test_containers_add_up_and_the_pods_own_total_is_not_added_to_them(aws, cluster, metrics, cores, expected):
    chat = add(cluster)
    measure(metrics, pod_of(chat), cores=cores)
    where = {"namespace": "ml", "pod": pod_of(chat)["metadata"]["name"]}
    metrics.counter("container_cpu_usage_seconds_total", where | {"container": "sidecar"}, LONG_AGO, END, cores)
    metrics.counter("container_cpu_usage_seconds_total", where, LONG_AGO, END, 0.6)
    assert is_parked(aws, metrics, chat) is expected


@pytest.mark.parametrize(
    ("network", "counter", "requests", "expected"),
    [
        (100_000, None, 0, False),
        (300, None, 0, True),
        (100_000, "10.0.0.1:8000", 0, True),
        (100_000, "10.9.9.9:8000", 0, False),
        (300, "10.9.9.9:8000", 0.01, False),
    ],
    ids=["traffic", "probes", "its flat counter", "a flat one from elsewhere", "requests from elsewhere"],
)
def test_a_server_is_quiet_only_if_something_shows_it(aws, cluster, metrics, network, counter, requests, expected):
    server = add(cluster, "inference", hours="daily 08:00-10:00")
    pod = pod_of(server)
    pod["status"]["podIP"] = "10.0.0.1"
    measure(metrics, pod, gpu=2, network=network)
    if counter:
        labels = {"namespace": "ml", "pod": pod["metadata"]["name"], "instance": counter}
        metrics.counter("vllm:request_success_total", labels, LONG_AGO, END, requests)
    assert is_parked(aws, metrics, server) is expected


@pytest.mark.parametrize(("last_scrape", "expected"), [(6, False), (10, True)])
def test_a_counter_that_is_late_does_not_vouch_for_the_last_minutes(aws, cluster, metrics, last_scrape, expected):
    server = add(cluster)
    measure(metrics, pod_of(server), network=100_000)
    labels = {"namespace": "ml", "pod": pod_of(server)["metadata"]["name"]}
    metrics.counter("vllm:request_success_total", labels, LONG_AGO, aws.at(last_scrape), 0)
    assert is_parked(aws, metrics, server, by=11) is expected


@pytest.mark.parametrize("metric", ["network_transmit_bytes_total", "fs_writes_bytes_total", "memory_cache"])
def test_one_burst_is_seen_wherever_it_falls_among_the_steps(aws, cluster, metrics, metric):
    """Each job moves a gigabyte in another minute, between samples that are half a minute off the steps."""
    began = LONG_AGO + 30 * SECOND
    jobs = [add(cluster, "training", "Job", f"job-{minute}") for minute in range(6)]
    for minute, job in enumerate(jobs):
        measure(metrics, pod_of(job))
        labels = {"namespace": "ml", "pod": pod_of(job)["metadata"]["name"], "node": pod_of(job)["spec"]["nodeName"]}
        labels |= {"interface": "eth1"} if "network" in metric else {"container": "main", "device": "another"}
        size = 1e9 * (minute < 5)
        metrics.add(f"container_{metric}", labels, began, END, lambda ago, at=90 + minute, size=size: size * (ago < at))
    metrics.store()
    aws.run(30)
    assert [job.wanted for job in jobs] == [1, 1, 1, 1, 1, 0]


def test_a_kubelet_that_is_scraped_twice_counts_once(aws, cluster, metrics):
    server = add(cluster)
    for job in ("kubelet", "cadvisor"):
        measure(metrics, pod_of(server), gpu=0 if job == "kubelet" else None, cores=0.5, network=1200, job=job)
    assert is_parked(aws, metrics, server)


@pytest.mark.parametrize(("own", "theirs", "expected"), [(None, 0, False), (0, 98, True), (98, 0, False)])
def test_a_namesake_in_another_cluster_counts_for_nothing(aws, cluster, metrics, own, theirs, expected):
    box = add(cluster, "dev", "StatefulSet")
    measure(metrics, pod_of(box), gpu=own)
    measure(metrics, pod_of(box), gpu=theirs, node="a-staging-node", cores=theirs / 10)
    assert is_parked(aws, metrics, box) is expected


@pytest.mark.parametrize("is_here", [False, True])
def test_only_a_retry_that_this_cluster_has_shown_evicts_a_pod(aws, cluster, metrics, is_here):
    task = {"dag_id": "nightly", "task_id": "train", "run_id": "monday"}
    first = add(cluster, "training", "Pod", "first", labels=task | {"try_number": "1"})
    measure(metrics, pod_of(first), gpu=98)
    if is_here:
        second = add(cluster, "training", "Pod", "second", labels=task | {"try_number": "2"}, age=HOUR)
    else:
        theirs = {"cluster": "staging", "namespace": "ml", "pod": "second", "uid": "2"}
        gpus = theirs | {"container": "base", "resource": "nvidia_com_gpu", "node": "a-staging-node"}
        labels = {f"label_{key}": text for key, text in (task | {"try_number": "2"}).items()}
        metrics.add("kube_pod_container_resource_requests", gpus, START - HOUR, END, 1)
        metrics.add("kube_pod_start_time", theirs, START - HOUR, END, (START - HOUR).timestamp())
        metrics.add("kube_pod_labels", theirs | labels, START - HOUR, END, 1)
    metrics.store()
    aws.run(1)
    if is_here:
        cluster.workloads.remove(second)
    assert is_parked(aws, metrics, first) is is_here
    (record,) = aws.records("task").all()
    assert len(record.state.attempts) == 1 + is_here


@pytest.mark.parametrize(("source", "is_counted"), [("10.0.0.7:8080", True), ("10.9.9.9:8080", False)])
def test_a_pod_on_a_node_that_has_gone_is_ours_if_its_reporter_is(aws, cluster, metrics, source, is_counted):
    node = pod_of(add(cluster, None))["spec"]["nodeName"]
    metrics.add("kube_node_info", {"node": node, "instance": "10.0.0.7:8080"}, LONG_AGO, END, 1)
    pod = {"namespace": "ml", "pod": "fit-x7k2m", "instance": source}
    gpus = pod | {"resource": "nvidia_com_gpu", "node": "gone"}
    metrics.add("kube_pod_container_resource_requests", gpus, LONG_AGO, START - HOUR, 1)
    metrics.add("kube_pod_owner", pod | {"owner_kind": "Job", "owner_name": "fit"}, LONG_AGO, START - HOUR, 1)
    metrics.store()
    aws.run(1)
    assert bool(aws.records("task").all()) is is_counted


@pytest.mark.parametrize(
    ("gpu_ends", "rest_ends", "expected"), [(6, 6, False), (10, 8, False), (8, 10, False), (9, 9, True)]
)
def test_no_park_rests_on_late_readings(aws, cluster, metrics, gpu_ends, rest_ends, expected):
    box = add(cluster, "dev", "StatefulSet")
    measure(metrics, pod_of(box), gpu=None, end=aws.at(rest_ends))
    metrics.gpu("ml", pod_of(box)["metadata"]["name"], LONG_AGO, aws.at(gpu_ends), 0)
    assert is_parked(aws, metrics, box, by=11) is expected


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, True),
        ({"labels": {"gpu-warden": "off"}}, False),
        ({"annotations": {"gpu-warden/snooze-until": "2027-01-14"}}, False),
    ],
)
def test_a_protection_on_a_pod_without_a_gpu_is_heard(aws, cluster, metrics, metadata, expected):
    ray = add(cluster, "dev", "RayCluster")
    measure(metrics, pod_of(ray))
    measure(metrics, add_pod(ray, "head", **metadata), gpu=None)
    assert is_parked(aws, metrics, ray) is expected


@pytest.mark.parametrize("has_claim", [True, False])
def test_a_claim_keeps_its_workload_up(aws, cluster, metrics, has_claim):
    ray = add(cluster, "dev", "RayCluster")
    other = add_pod(ray, "other")
    other["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}] * has_claim
    measure(metrics, pod_of(ray))
    measure(metrics, other, gpu=None)
    assert is_parked(aws, metrics, ray) is not has_claim


@pytest.mark.parametrize(
    ("has_claim", "percent", "news"),
    [(True, 100, "use is unknown"), (True, 0, "use is unknown"), (False, 100, ""), (False, 0, "Remove the node")],
)
def test_a_node_is_empty_only_if_nothing_can_be_using_its_gpus(aws, cluster, metrics, has_claim, percent, news):
    pod = pod_of(add(cluster, None))
    pod["spec"]["containers"][0]["resources"] = {}
    pod["spec"]["resourceClaims"] = [{"name": "gpu"}] * has_claim
    metrics.gpu("gpu-operator", "dcgm-1", LONG_AGO, END, percent, Hostname=pod["spec"]["nodeName"])
    metrics.store()
    aws.run(40)
    told = said(aws, "cluster/research")
    assert [words for words in ("use is unknown", "Remove the node") if words in told] == ([news] if news else [])
    assert not news or "$24.14 a day" in told


def test_a_run_makes_eleven_queries_at_most(aws, cluster, metrics):
    node = pod_of(add(cluster))["spec"]["nodeName"]
    gone = {"namespace": "ml", "pod": "gone", "resource": "nvidia_com_gpu", "node": node}
    metrics.add("kube_pod_container_resource_requests", gone, LONG_AGO, START - HOUR, 1)
    metrics.store()
    aws.run(1)
    assert metrics.queries() == 11
