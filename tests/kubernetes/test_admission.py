"""What the cluster itself refuses us, under the printed RBAC and admission policy."""

import pytest

from tests.conftest import TUESDAY
from tests.kubernetes.control_plane import soon
from tests.kubernetes.scene import RBAC, path_of

DEV = {"gpu-warden": "dev"}
NOTE = "gpu-warden/parked"
PARK = {"spec": {"replicas": 0}, "metadata": {"annotations": {NOTE: "{}"}}}
WAKE = {"spec": {"replicas": 1}, "metadata": {"annotations": {NOTE: None}}}
DEPLOYMENT = f"{path_of('deployments')}/chat"
UNLABELLED = "only an object that has its label"
OTHER_FIELD = "only the field that parks"


@pytest.fixture(autouse=True)
def rights(scene):
    scene.apply_rbac()


@pytest.mark.parametrize(
    ("own", "of_namespace", "is_allowed"),
    [
        ("dev", None, True),
        ("Inference", "off", True),
        (None, "dev", True),
        (None, None, False),
        ("watch", None, False),
        ("off", "dev", False),
        ("watch", "dev", False),
    ],
)
def test_only_what_opted_in_may_be_parked_and_its_own_label_wins(scene, own, of_namespace, is_allowed):
    scene.label_namespace(of_namespace)
    scene.workload("deployments", "chat", TUESDAY, labels={"gpu-warden": own} if own else {})
    soon(lambda: bool(scene.as_warden("PATCH", DEPLOYMENT, PARK)) != is_allowed, seconds=10)
    assert is_allowed or UNLABELLED in scene.as_warden("PATCH", DEPLOYMENT, PARK)


def test_nothing_but_the_switch_may_change(scene):
    scene.workload("deployments", "chat", TUESDAY, labels=DEV, annotations={"gpu-warden/hours": "daily 08:00-20:00"})
    image = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "another"}]}}}}
    for patch, complaint in (
        (image, OTHER_FIELD),
        ({"spec": {"paused": True}}, OTHER_FIELD),
        ({"metadata": {"annotations": {"gpu-warden/hours": None}}}, OTHER_FIELD),
        ({"metadata": {"annotations": {"serving.kserve.io/stop": "true"}}}, OTHER_FIELD),  # another kind's switch
        ({"metadata": {"finalizers": ["example.com/hold"]}}, OTHER_FIELD),
        ({"metadata": {"labels": {"gpu-warden": "training"}}}, "may not change labels"),
        ({"metadata": {"labels": None}}, "may not change labels"),
    ):
        assert complaint in scene.as_warden("PATCH", DEPLOYMENT, patch)
    assert "cannot patch" in scene.as_warden("PATCH", f"{DEPLOYMENT}/scale", {"spec": {"replicas": 0}})
    assert "cannot delete" in scene.as_warden("DELETE", DEPLOYMENT, {})


def test_we_cannot_opt_an_object_in_but_may_undo_our_own_park(scene):
    scene.workload("deployments", "chat", TUESDAY)
    assert "may not change labels" in scene.as_warden("PATCH", DEPLOYMENT, {"metadata": {"labels": DEV}})
    assert UNLABELLED in scene.as_warden("PATCH", DEPLOYMENT, WAKE)
    scene.patch("deployments", "chat", PARK)
    assert scene.as_warden("PATCH", DEPLOYMENT, WAKE) == ""


def test_an_eviction_needs_a_label_on_the_namespace(scene):
    scene.pod("train", TUESDAY, labels={"gpu-warden": "training"})
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "train"}}
    path = f"{path_of('pods')}/train/eviction"
    assert "may evict only in a namespace with the label" in scene.as_warden("POST", path, eviction)
    scene.label_namespace("watch")
    soon(lambda: not scene.as_warden("POST", path, eviction), seconds=10)


def test_nodes_pods_and_secrets_are_out_of_reach(scene):
    verbs = ("get", "patch", "update", "delete", "create")
    allowed = [
        (verb, plural) for verb in verbs for plural in ("nodes", "pods", "secrets") if scene.warden_may(verb, plural)
    ]
    assert allowed == [("get", "nodes"), ("get", "pods")]


def test_kubectl_takes_what_connect_cluster_prints(scene, cli):
    scene.ask("DELETE", f"{RBAC}/clusterroles/gpu-warden")
    soon(lambda: not scene.warden_may("list", "nodes"))
    scene.kubectl("apply", "-f", "-", stdin=cli("connect-cluster", "research").out)
    soon(lambda: scene.warden_may("list", "nodes"))
