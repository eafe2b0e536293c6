import pytest

from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.settings.clusters import parse_prometheus, workspace_of
from tests.company import SETTINGS

MANAGED = "https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-12345678-abcd"


@pytest.mark.parametrize(
    ("typed", "address", "region"),
    [
        (" WS-12345678-ABCD ", "ws-12345678-abcd", ""),
        (f"{MANAGED}/api/v1/remote_write", MANAGED, "eu-west-1"),
        ("localhost:9090/graph?g0.expr=up", "http://localhost:9090", None),
        (
            "https://metrics.example.com/select/0/prometheus/api/v1/query",
            "https://metrics.example.com/select/0/prometheus",
            None,
        ),
    ],
)
def test_an_address_is_read_as_people_paste_it(typed, address, region):
    assert parse_prometheus(typed) == address
    assert getattr(workspace_of(address), "region", None) == region


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('cluster = [{ name = "a b" }]', "only letters"),
        ('cluster = [{ name = "a" }, { name = "a" }]', "listed twice"),
        ('cluster = [{ name = "a", prometheus = "https://me:hunter2@example.com" }]', "has a password"),
        ('cluster = [{ name = "a", prometheus = "ftp://me:hunter2@example.com" }]', "neither a URL"),
        ('cluster = [{ name = "a", prometheus = "https://me:hunter2/x@example.com" }]', "write / as %2F"),
        ('[cluster]\nname = "a"', "with two brackets"),
        ('slack.admins = { a = "b" }', "^(?!.*two brackets)slack.admins: "),
        ('cluster = [{ name = "a", region = "b" }]', "in a cluster, which may have"),
        ('cluster = [{ name = "a", subnets = ["subnet-1"] }]', "both subnets and security_groups"),
        ('cluster = [{ name = "a", prometheus_labels = { "a}b" = "c" } }]', "name of a Prometheus label"),
        ('cluster = [{ name = "a", promethus = "" }]', "did you mean"),
        (f'{SETTINGS}\n[[cluster]]\nname = "a"', "give it a target"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused_without_showing_a_password(text, words):
    with pytest.raises(Unreadable, match=words) as refusal:
        parse_settings(text)
    assert "hunter2" not in str(refusal.value)
