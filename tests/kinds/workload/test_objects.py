"""What is read from the API server's JSON, and from a series' labels."""

import pytest

from gpu_warden.core.facts.signals import Point
from gpu_warden.kinds.workload.cluster_api.objects import Budgets, parse_pod
from gpu_warden.kinds.workload.cluster_api.owners import parse_switch
from gpu_warden.kinds.workload.cluster_api.volumes import claims_of, volumes_of
from gpu_warden.kinds.workload.model.facts import WHOLE_POD, Storage
from gpu_warden.kinds.workload.readings.dcgm import Whose, names_for_place, whose
from tests.kinds.workload.rules.clusters import NOON, cluster_with, pod
from tests.kinds.workload.rules.deciding import RECIPES

METADATA = {"namespace": "ml", "name": "one", "uid": "1", "resourceVersion": "1"}
NODE = "ip-10-0-1-2.ec2.internal"


def tied_to(*keys, kind="matchExpressions"):
    terms = [{kind: [{"key": key, "operator": "In", "values": ["a"]} for key in keys]}]
    return {"csi": {}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(
    ("source", "storage"),
    [
        ({"emptyDir": {}}, Storage.POD),
        ({"emptyDir": {"sizeLimit": "1Gi"}}, Storage.POD),
        ({"emptyDir": {"medium": "Memory"}}, None),
        ({"emptyDir": {}, "name": "istio-data"}, None),
        ({"ephemeral": {"volumeClaimTemplate": {}}}, Storage.POD),
        ({"csi": {"driver": "inline.example.com"}}, Storage.POD),
        ({"csi": {"driver": "secrets-store.csi.k8s.io", "readOnly": True}}, None),
        ({"aKindFromTheFuture": {}}, Storage.POD),
        ({"hostPath": {"path": "/mnt/k8s-disks/0"}}, Storage.NODE),
        ({"hostPath": {"path": "/runs"}}, Storage.NODE),
        ({"hostPath": {"path": "/dev/nvme1n1", "type": "BlockDevice"}}, Storage.NODE),
        ({"hostPath": {"path": "/dev/infiniband"}}, None),
        ({"hostPath": {"path": "/usr/local/checkpoints"}}, Storage.NODE),
        ({"hostPath": {"path": "/etc/localtime"}}, None),
        ({"configMap": {"name": "a"}}, None),
        ({"projected": {}}, None),
        ({"nfs": {"server": "a"}}, Storage.NETWORK),
        ({"persistentVolumeClaim": {"claimName": "a"}}, Storage.UNKNOWN),
    ],
)
def test_where_a_volume_keeps_its_files(source, storage):
    found = volumes_of({"spec": {"containers": [], "volumes": [{"name": "data"} | source]}}, main=[])
    assert [volume.storage for volume in found] == ([storage] if storage else [])


def mounted(source, by="main", working_folder="", env=(), **mount):
    containers = {"main": {"workingDir": working_folder, "env": env}, "sidecar": {}, "init": {}}
    containers[by]["volumeMounts"] = [{"name": "data", "mountPath": "/home/jovyan"} | mount]
    main, sidecar, init = containers.values()
    spec = {"containers": [main, sidecar], "initContainers": [init], "volumes": [{"name": "data"} | source]}
    return volumes_of({"spec": spec}, main=[main])


@pytest.mark.parametrize(
    ("how", "is_writable", "is_home"),
    [
        ({}, True, True),
        ({"mountPath": "/home/"}, True, True),
        ({"mountPath": "/workspace"}, True, False),
        ({"mountPath": "/datasets"}, True, False),
        ({"mountPath": "/home/jovyan/shared"}, True, False),
        ({"mountPath": "/data", "working_folder": "/data/me"}, True, True),
        ({"mountPath": "/home/shared"}, True, False),
        ({"working_folder": "/data/me"}, True, False),
        ({"mountPath": "/home/vision", "env": [{"name": "HOME", "value": "/home/vision"}]}, True, True),
        ({"readOnly": True}, False, False),
        ({"source": {"nfs": {"readOnly": True}}}, False, False),
        ({"by": "sidecar"}, False, False),
        ({"by": "init"}, False, False),
    ],
)
def test_only_a_main_containers_writable_mount_keeps_its_files(how, is_writable, is_home):
    (volume,) = mounted(**{"source": {"nfs": {}}} | how)
    assert volume.is_writable is is_writable
    assert volume.is_home is is_home


@pytest.mark.parametrize(("path", "counts"), [("/usr/lib64", False), ("/opt/models", True)])
def test_of_a_nodes_folders_that_are_only_read_the_systems_do_not_count(path, counts):
    assert bool(mounted({"hostPath": {"path": path}}, readOnly=True)) is counts


@pytest.mark.parametrize(
    ("spec", "storage"),
    [
        (tied_to("topology.ebs.csi.aws.com/zone"), Storage.NETWORK),
        (tied_to("topology.kubernetes.io/zone", "topology.kubernetes.io/region"), Storage.NETWORK),
        ({"csi": {"driver": "efs.csi.aws.com"}}, Storage.NETWORK),
        ({"csi": {"readOnly": True}}, Storage.READ_ONLY),
        ({"nfs": {}, "accessModes": ["ReadOnlyMany"]}, Storage.READ_ONLY),
        ({"nfs": {}, "mountOptions": ["ro"]}, Storage.READ_ONLY),
        (tied_to("kubernetes.io/hostname"), Storage.NODE),
        (tied_to("topology.kubernetes.io/zone", "topology.topolvm.io/node"), Storage.NODE),
        (tied_to("metadata.name", kind="matchFields"), Storage.NODE),
        ({"hostPath": {"path": "/opt/local-path-provisioner/a"}}, Storage.NODE),
        ({"local": {"path": "/mnt"}}, Storage.NODE),
    ],
)
def test_where_a_persistent_volume_is(spec, storage):
    claim = {"claimRef": {"namespace": "ml", "name": "data"}}
    released = {"spec": claim | {"nfs": {}}, "status": {"phase": "Released"}}
    assert dict(claims_of([{"spec": claim | spec}, released])) == {("ml", "data"): storage}


@pytest.mark.parametrize(
    ("cores", "percent"),
    [({"main": 0.1, "upload": 0.19}, 95), ({"main": 0.4, "proxy": 0.5}, 80), ({WHOLE_POD: 0.45}, 90)],
)
def test_each_container_is_held_to_its_own_cpu_limit(cores, percent):
    containers = [
        {"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1", "cpu": "500m"}}},
        {"name": "upload", "resources": {"limits": {"cpu": "200m"}}},
        {"name": "proxy"},
    ]
    parsed = parse_pod({"metadata": METADATA, "spec": {"containers": containers}}, Budgets([]))
    (point,) = parsed.percent_of_cpu_limit({name: [Point(NOON, used)] for name, used in cores.items()})
    assert point.value == pytest.approx(percent)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"Hostname": NODE}, Whose.OWN),
        ({"hostname": "ip-10-0-1-2"}, Whose.OWN),
        ({"Hostname": "dcgm-exporter-x7k2m"}, Whose.OWN),
        ({"kubernetes_io_hostname": NODE, "instance": NODE}, Whose.OWN),
        ({"kubernetes_io_hostname": "gpu-7.corp.example.com"}, Whose.OWN),
        ({"instance": NODE}, Whose.OWN),
        ({"instance": "10.0.1.50:8000"}, Whose.OWN),
        ({"instance": "[fd00::2]:10250"}, Whose.OWN),
        ({"Hostname": "ip-10-0-1-2.eu-west-1.compute.internal"}, Whose.OTHERS),
        ({"node": "ip-10-9-9-9.ec2.internal", "instance": "10.0.1.50:8000"}, Whose.OTHERS),
        ({"instance": "10.9.9.9:8000"}, Whose.UNSURE),
    ],
)
def test_a_series_is_a_pods_own_only_if_it_comes_from_its_node(labels, expected):
    own = pod(node=NODE, addresses=("10.0.1.50", "fd00::2"))
    exporter = pod("dcgm-exporter-x7k2m", gpus=0, node=NODE, goes_with_node=True)
    assert (
        whose(labels, names_for_place(own, cluster_with(own, exporter, hostnames={NODE: "gpu-7.corp.example.com"})))
        is expected
    )


@pytest.mark.parametrize(("text", "year"), [("2027-01-12T09:00:00Z", 2027), ("a while ago", 9999)])
def test_a_last_activity_that_cannot_be_read_is_never_in_the_past(text, year):
    item = {"metadata": METADATA | {"annotations": {"notebooks.kubeflow.org/last-activity": text}}}
    assert parse_switch(item, RECIPES["Notebook"], "v1").last_used.year == year


@pytest.mark.parametrize(("completions", "succeeded", "is_harmful"), [(None, 1, True), (None, 0, False), (4, 1, False)])
def test_a_job_that_a_suspension_would_complete_is_left(completions, succeeded, is_harmful):
    item = {"metadata": METADATA, "spec": {"completions": completions}, "status": {"succeeded": succeeded}}
    assert bool(parse_switch(item, RECIPES["Job"], "v1").hazard) is is_harmful
