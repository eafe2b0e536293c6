import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.kubernetes.authenticator import authenticator
from tests.kubernetes.control_plane import control_plane
from tests.kubernetes.prometheus import prometheus
from tests.kubernetes.scene import NAMESPACES, Scene
from tests.kubernetes.story import Story


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with authenticator() as webhook, control_plane(tmp_path_factory.mktemp("cluster"), webhook) as plane:
        for name in NAMESPACES:
            plane.ask("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": {"team": f"{name}-team"}}})
        Scene(plane).apply_policy()
        yield plane


@pytest.fixture
def scene(plane):
    scene = Scene(plane)
    yield scene
    scene.clear()


@pytest.fixture
def metrics(tmp_path):
    with prometheus(tmp_path) as server:
        yield server


@pytest.fixture
def stack(scene, metrics, aws):
    """The simulated account, with the cluster in its settings and one node that EC2 knows too."""
    aws.node = aws.host(None, "p4d.24xlarge")
    scene.node(instance=aws.node.id)
    aws.eks.add("research", scene.plane.url, scene.plane.certificate)
    aws.deploy(f'[[cluster]]\nname = "research"\nprometheus = "{metrics.url}"')
    aws.schedules = {"clusters": 5}
    return aws


@pytest.fixture
def story(scene, aws):
    return Story(scene, aws)
