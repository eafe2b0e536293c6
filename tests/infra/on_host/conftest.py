import pytest

from tests.infra.on_host.machine import Machine


@pytest.fixture
def machine(plain, tmp_path):
    return Machine(tmp_path / "machine", plain)


@pytest.fixture
def disk(machine, tmp_path):
    folder = machine.mount(tmp_path / "nvme", machine.disk("nvme1n1"))
    (folder / "model").write_text("weights")
    return folder
