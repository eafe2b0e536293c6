"""The clusters function: its EKS token, the printed RBAC, and what the stack then says."""

import csv
import os
import socket
from pathlib import Path
from threading import Thread

import pytest

from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.cloudwatch import Series
from tests.conftest import TUESDAY as START
from tests.kubernetes.control_plane import soon
from tests.kubernetes.scene import pod_spec
from tests.programs import free_port

LONG_AGO = START - 3 * HOUR
NOTEBOOK = "workload/research/ml/StatefulSet/notebook"
P4D = 21.957642


@pytest.fixture
def notebook(scene, metrics, stack):
    """It holds two of its node's eight GPUs, and is idle until minute 90."""
    scene.workload("statefulsets", "notebook", LONG_AGO, spec=pod_spec(gpus=2))
    for card in range(2):
        metrics.gpu("ml", "notebook-0", LONG_AGO, START + 2 * HOUR, lambda ago: 90 * (ago < 30), card)
    metrics.store()


def failures(cli):
    checks = cli("doctor", "--json").data["checks"]
    return {
        check["name"]: f"{check['found']} {check['fix']}"
        for check in checks
        if check["name"].startswith("cluster") and check["fix"]
    }


def verdicts(cli):
    return {row["id"]: row["verdict"] for row in cli("status", "--json").data["resources"]}


def test_the_read_only_rbac_reads_no_secret_and_changes_nothing(scene, cli):
    assert cli("connect-cluster", "research\n---").status == 1
    assert (
        "kind: ClusterRoleBinding" in cli("connect-cluster", "arn:aws:eks:us-east-1:123456789012:cluster/research").out
    )
    assert "patch" not in cli("connect-cluster", "research", "--read-only").out
    scene.apply_rbac(read_only=True)
    tried = [
        (verb, resource)
        for verb in ("get", "list", "patch", "delete", "create")
        for resource in ("pods", "secrets", "configmaps")
    ]
    assert [row for row in tried if scene.warden_may(*row)] == [("get", "pods"), ("list", "pods")]


def test_an_idle_workload_is_told_once_shown_everywhere_and_forgotten_when_it_goes(scene, stack, notebook, cli):
    scene.apply_rbac()
    stack.run(30)
    (post,) = stack.slack.posts
    assert all(words in post.text for words in ("ml/notebook", "holds idle GPUs", "$131.75 a day"))
    assert (verdicts(cli), failures(cli)) == ({NOTEBOOK: "idle"}, {})
    assert "idle for 2h or more" in cli("explain", "notebook").out
    (held,) = cli("audit", "--json").data["workloads"]
    assert (held["id"], held["verdict"], held["week_idle_gpu_hours"]) == (NOTEBOOK, "idle", pytest.approx(2 * 55 / 60))
    stack.invoke("digest")
    assert "research: 2 of 8 GPUs requested, by 1 workload: $131.75 a day" in stack.slack.posts[-1].text
    stack.run(100)
    assert verdicts(cli) == {NOTEBOOK: "working"}
    scene.clear()
    scene.apply_rbac()
    stack.run(105)
    assert (verdicts(cli), stack.records("workload").load().records) == ({}, {})


def test_the_showback_and_the_audit_count_a_node_once(scene, stack, notebook, cli):
    scene.apply_rbac()
    stack.schedules = {"sweep": 5}
    stack.run(5)
    stack.schedules["clusters"] = 5
    stack.run(61)
    rows = {row["ResourceId"]: row for row in csv.DictReader(cli("showback", "--csv").out.splitlines())}
    cost = {key: float(row["ListCost"]) for key, row in rows.items()}
    assert cost[NOTEBOOK] == pytest.approx(P4D / 4 * 85 / 60, abs=0.001)
    assert (rows[NOTEBOOK]["x_Team"], rows[NOTEBOOK]["ServiceName"]) == ("ml-team", "Amazon Elastic Compute Cloud")
    assert sum(cost.values()) == pytest.approx(P4D * (8 + 61 / 60), abs=0.001)  # the node began 8 hours before
    audit = cli("audit", "--json").data
    assert [row["id"] for row in audit["resources"]] == [stack.node.id]
    assert audit["monthly_cost"] == audit["resources"][0]["monthly_cost"]


def test_doctor_names_the_first_link_that_is_broken(scene, stack, notebook, metrics, cli):
    assert failures(cli).keys() == {"cluster research", "cluster research (with your credentials), RBAC"}
    for name in ("nowhere", "private", "renamed"):
        stack.eks.add(name, scene.plane.url, scene.plane.certificate, accessConfig={"authenticationMode": "CONFIG_MAP"})
    del stack.eks.clusters["nowhere"]
    closed = f"https://127.0.0.1:{free_port()}"
    stack.eks.clusters["private"] |= {"endpoint": closed, "resourcesVpcConfig": {"endpointPublicAccess": False}}
    tables = (f'[[cluster]]\nname = "{name}"\nprometheus = "{closed}"\n' for name in ("nowhere", *stack.eks.clusters))
    stack.deploy("".join(tables))
    stack.run(1)
    expected = {
        "cluster nowhere, EKS": "Correct its name",
        "cluster private, network": "subnets and security_groups",
        "cluster renamed, sign-in": "authenticationMode=API_AND_CONFIG_MAP",  # a token is for one cluster's name
        "cluster research, RBAC": "gpu-warden connect-cluster research | kubectl apply",
    }
    assert {name: expected[name] in text for name, text in failures(cli).items()} == dict.fromkeys(expected, True)
    scene.apply_rbac()
    stack.run(6)
    assert "did not answer" in failures(cli)["cluster research, GPU readings"]


def test_one_missing_right_is_named_and_hides_nothing_else(scene, stack, notebook, cli):
    scene.apply_rbac(without="jobs")
    stack.run(20)
    assert verdicts(cli) == {NOTEBOOK: "idle"}
    assert "does not let us list jobs" in failures(cli)["cluster research, RBAC"]
    assert sum("cannot be read in full" in post.text for post in stack.slack.posts) == 1


def test_an_outage_clears_no_finding_and_repeats_none(scene, stack, notebook, metrics, cli):
    scene.apply_rbac()
    stack.run(5)
    for minute, url in ((15, f"http://127.0.0.1:{free_port()}"), (25, metrics.url)):
        stack.deploy(f'[[cluster]]\nname = "research"\nprometheus = "{url}"')
        stack.run(minute)
        (shown,) = cli("status", "--json").data["resources"]
        assert (shown["verdict"], len(shown["findings"])) == ("idle" if url == metrics.url else "unknown", 1)
    assert len(stack.slack.posts) == 1
    stack.wait(60)
    assert verdicts(cli) == {NOTEBOOK: "unknown"}


def test_a_hung_cluster_delays_no_other(scene, stack, notebook, metrics, cli):
    scene.apply_rbac()
    with socket.create_server(("127.0.0.1", 0)) as hung:
        stack.eks.add("hung", f"https://127.0.0.1:{hung.getsockname()[1]}", scene.plane.certificate)
        stack.deploy(f'cluster = [{{ name = "hung" }}, {{ name = "research", prometheus = "{metrics.url}" }}]')
        was_waiting = []

        def hang_up_after_the_other_is_told():
            with hung.accept()[0] as connection:
                soon(lambda: stack.slack.posts)
                was_waiting.append(not stack.records("cluster").get("cluster/hung"))
                connection.shutdown(socket.SHUT_RDWR)

        thread = Thread(target=hang_up_after_the_other_is_told)
        thread.start()
        stack.run(1)
        thread.join()
    assert (was_waiting, list(failures(cli))) == ([True], ["cluster hung, network"])


def test_without_prometheus_container_insights_is_read_and_nothing_is_told_twice(scene, stack, cli):
    scene.apply_rbac()
    stack.deploy('[[cluster]]\nname = "research"')
    for name, cards, cpu_percent in (("idle", (0, 0), 0.1), ("loading", (0, 0), 10), ("half-silent", (0,), 0)):
        scene.pod(name, LONG_AGO - HOUR, pod_spec(gpus=2))
        where = {"ClusterName": "research", "Namespace": "ml", "PodName": name, "FullPodName": name}
        series = {("pod_cpu_utilization", None): cpu_percent, ("pod_gpu_utilization", None): 0}
        series |= {("pod_gpu_utilization", f"nvidia{card}"): percent for card, percent in enumerate(cards)}
        for (metric, card), value in series.items():
            samples = Series(lambda _, value=value: [value], first=minute_of(LONG_AGO - HOUR))
            stack.cloudwatch.publish(
                "ContainerInsights", metric, where | ({"GpuDevice": card} if card else {}), samples
            )
    stack.schedules["jobs"] = 10
    stack.run(1)
    assert {key.split("/")[-1]: verdict for key, verdict in verdicts(cli).items()} == {
        "idle": "idle",
        "loading": "working",
        "half-silent": "unknown",
    }
    assert sum("holds idle GPUs" in post.text for post in stack.slack.posts) == 1
    assert "ml/half-silent" in failures(cli)["cluster research, GPU readings"]


def test_a_spot_node_has_its_spot_price_though_no_label_says_so(scene, stack, cli):
    scene.apply_rbac()
    host = stack.host(None, "g5.xlarge", spot="one-time")
    scene.node("spot", "g5.xlarge", gpus=1, instance=host.id)
    scene.pod("train", START - MINUTE, pod_spec(node="spot"))
    stack.run(1)
    (shown,) = cli("status", "--json").data["resources"]
    assert shown["hourly"] == stack.deployment.prices.spot("g5.xlarge", "us-east-1a") < 1


def test_a_cluster_that_leaves_the_settings_leaves_no_finding(scene, stack, notebook):
    scene.apply_rbac()
    stack.run(1)
    stack.deploy("")
    stack.invoke("digest")
    assert "notebook" not in stack.slack.posts[-1].text
    assert [stack.records(kind).load().records for kind in ("workload", "cluster")] == [{}, {}]


def test_a_stopped_nodes_pods_cost_nothing(scene, stack, notebook, cli):
    scene.apply_rbac()
    stack.run(1)
    stack.node.become("stopped", stack.at(1))
    stack.run(60)
    assert cli("audit", "--json").data["workloads"][0]["week_cost"] == pytest.approx(P4D / 4 / 2)


def test_a_snooze_holds_findings_back_until_it_ends(scene, stack, notebook, cli):
    scene.apply_rbac()
    stack.deploy(f'workloads.idle_after = "185m"\n{Path(os.environ["GPU_WARDEN_CONFIG"]).read_text()}')
    stack.run(1)
    assert cli("snooze", "statefulset/notebook", "30m").status == 0
    stack.run(30)
    assert (stack.slack.posts, "snoozed until" in cli("explain", "ml/notebook").out) == ([], True)
    stack.run(40)
    assert len(stack.slack.posts) == 1


def test_losing_all_readings_is_news_even_if_some_were_missing_before(scene, stack, notebook, metrics, cli):
    scene.apply_rbac()
    assert "The cluster research has not been read" in cli("status").err
    scene.pod("unmeasured", LONG_AGO)
    stack.run(1)
    stack.deploy(f'cluster = [{{ name = "research", prometheus = "{metrics.url}", prometheus_labels.a = "typo" }}]')
    stack.run(6)
    assert "has no GPU readings at all" in stack.slack.posts[-1].text
    assert "missing for 3 GPUs" in failures(cli)["cluster research, GPU readings"]
