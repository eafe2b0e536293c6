"""Which volumes keep a workload from being parked, and what its warning says of them."""

import pytest

from gpu_warden.core.decision import Action
from gpu_warden.kinds.workload.model.facts import Storage, Volume
from tests.core.builders import findings
from tests.kinds.workload.rules.deciding import HOME, decide

SCRATCH = Volume("scratch", Storage.POD)
NVME = Volume("nvme", Storage.NODE)
CLAIMED = Volume("data", Storage.UNKNOWN, claim="data")


def having(*volumes):
    return [{"volumes": volumes}]


@pytest.mark.parametrize("volume", [SCRATCH, NVME, CLAIMED])
@pytest.mark.parametrize(("kind", "role"), [("Deployment", "dev"), ("Job", "training"), ("RayCluster", "watch")])
def test_what_may_be_the_only_copy_is_reported_with_its_price_and_the_fix(kind, role, volume):
    decision = decide(kind, role, pods=[{}, *having(HOME, volume)])
    assert decision.action is Action.KEEP
    assert findings(decision) == ["report-only"]
    assert decision.waste.hourly == 4
    assert f'"{volume.name}"' in decision.reason
    assert "gpu-warden/local-disk=erase" in decision.reason


@pytest.mark.parametrize(("storage", "action"), [(Storage.NETWORK, Action.WARN), (Storage.NODE, Action.KEEP)])
def test_a_claim_is_what_its_volume_is(storage, action):
    assert decide(pods=having(CLAIMED), claims={("ml", "data"): storage}).action is action


def test_without_the_right_to_list_volumes_the_fix_is_the_rbac():
    assert "connect-cluster prod" in decide(pods=having(CLAIMED), unlisted={"PersistentVolume"}).reason


@pytest.mark.parametrize("kind", ["Notebook", "JupyterHub", "StatefulSet"])
def test_what_people_work_in_needs_a_network_volume_to_write_to(kind):
    assert decide(kind, pods=having(HOME)).action is Action.WARN
    assert decide(kind, pods=having()).action is Action.KEEP
    assert decide(kind, pods=having(HOME._replace(is_writable=False))).action is Action.KEEP


@pytest.mark.parametrize(("kind", "action"), [("JupyterHub", Action.KEEP), ("StatefulSet", Action.WARN)])
def test_a_notebooks_volume_must_be_where_its_user_works(kind, action):
    assert decide(kind, pods=having(HOME._replace(is_home=False))).action is action


def test_a_volume_that_is_itself_read_only_is_no_home():
    assert decide("Notebook", pods=having(CLAIMED), claims={("ml", "data"): Storage.READ_ONLY}).action is Action.KEEP


def test_a_deployment_needs_no_volume():
    assert decide(pods=having()).action is Action.WARN


@pytest.mark.parametrize(
    ("kind", "role", "annotations", "action"),
    [
        ("StatefulSet", "dev", {"local-disk": " Erase"}, Action.WARN),
        ("StatefulSet", "inference", {"hours": "daily 08:00-09:00"}, Action.WARN),
        ("Job", "training", {"max-runtime": "7d"}, Action.WARN),
        ("StatefulSet", "dev", {"max-runtime": "7d"}, Action.KEEP),
        ("StatefulSet", "dev", {"local-disk": "save"}, Action.KEEP),
        ("StatefulSet", "dev", {"local-disk": "erse"}, Action.KEEP),
        ("Job", "training", {"max-runtime": "1h", "local-disk": "hold"}, Action.KEEP),
    ],
)
def test_its_owner_can_say_that_they_may_go(kind, role, annotations, action):
    assert decide(kind, role, pods=having(SCRATCH, NVME), annotations=annotations).action is action


@pytest.mark.parametrize(
    "settings", ['host_check.local_data = "erase"', 'policy = [{name = "a", local_data = "erase"}]']
)
def test_what_the_settings_say_of_hosts_disks_is_no_consent(settings):
    assert decide(pods=having(SCRATCH), settings=settings).action is Action.KEEP


def test_one_pods_consent_is_not_anothers():
    erase = {"gpu-warden:local-disk": "erase"}
    willing = {"volumes": (SCRATCH,), "annotations": erase, "protections": tuple(erase.items())}
    assert decide(pods=[willing, *having(HOME)]).action is Action.WARN
    assert decide(pods=[willing, *having(SCRATCH)]).action is Action.KEEP
    held_by_its_namespace = {"volumes": (SCRATCH,), "annotations": {"gpu-warden:local-disk": "hold"}}
    assert decide(pods=[willing, held_by_its_namespace]).action is Action.KEEP


def test_the_warning_calls_only_network_volumes_unaffected():
    advice = decide(pods=having(HOME, SCRATCH, NVME, CLAIMED), annotations={"local-disk": "erase"}).warning.advice
    assert 'ephemeral volumes: "scratch".' in advice
    assert '"data", "nvme" may be lost' in advice.replace(" and ", ", ")
    assert 'not affected: "home".' in advice
    assert "not affected" not in decide(pods=having(NVME), annotations={"local-disk": "erase"}).warning.advice
