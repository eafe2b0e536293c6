import pytest

from gpu_warden.core.units import DAY, HOUR
from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.cloudwatch import Series

NODE_MONTH = 77.056 * 730


@pytest.fixture
def cluster(aws):
    aws.sagemaker.add_cluster("pretrain", "ml.p5.48xlarge", {}, [aws.start - 30 * DAY] * 2)
    return aws


def publish(aws, node, busy_until, cards=8, **traits):
    last = minute_of(aws.start + busy_until)
    series = Series(lambda minute: [80 * (minute < last)] * cards, lag=0, turns=lambda: [last], **traits)
    where = {"ClusterName": "on-eks", "InstanceId": node, "NodeName": f"hyperpod-{node}"}
    aws.cloudwatch.publish("ContainerInsights", "node_gpu_utilization", where, series)


def line(cli):
    (row,) = cli("audit", "--json").data["resources"]
    return row


@pytest.mark.parametrize(
    ("idle_days", "pattern", "saving", "mean"),
    [(9, "idle nodes", NODE_MONTH, 40), (3.5, "idle nodes", NODE_MONTH / 2, 60), (1.75, "in use", None, 70)],
)
def test_a_node_saves_the_hours_since_it_last_worked(cluster, cli, idle_days, pattern, saving, mean):
    publish(cluster, "i-0", DAY)
    publish(cluster, "i-1", -idle_days * DAY)
    row = line(cli)
    assert (row["pattern"], row["monthly_saving"], row["mean_percent"]) == pytest.approx((pattern, saving, mean))
    assert row["idle_percent_of_measured"] == pytest.approx(100 - mean / 0.8)
    assert "i-0" not in row["evidence"]


def test_a_node_without_readings_is_unknown_and_so_is_the_clusters_mean(cluster, cli):
    publish(cluster, "i-1", -9 * DAY)
    row = line(cli)
    assert (row["monthly_saving"], row["mean_percent"], row["monthly_waste"]) == (pytest.approx(NODE_MONTH), None, None)
    assert "on i-1. GPU readings exist for 1 of its 2 nodes" in row["evidence"]


@pytest.mark.parametrize("flaw", ["none at all", "a card is missing", "they stopped", "they only began"])
def test_poor_readings_are_never_idle(cluster, cli, flaw):
    traits = {
        "none at all": {"cards": 0},
        "a card is missing": {"cards": 7},
        "they stopped": {"end": minute_of(cluster.start - 3 * HOUR)},
        "they only began": {"first": minute_of(cluster.start - DAY)},
    }
    publish(cluster, "i-1", -9 * DAY, **traits[flaw])
    row = line(cli)
    assert (row["pattern"], row["monthly_saving"]) == ("unknown", None)


def test_a_training_plan_leaves_nothing_to_save(cluster, cli, monkeypatch):
    listed = cluster.sagemaker.list_clusters({})
    listed["ClusterSummaries"][0]["TrainingPlanArns"] = ["arn"]
    monkeypatch.setattr(cluster.sagemaker, "list_clusters", lambda request: listed)
    publish(cluster, "i-1", -9 * DAY)
    row = line(cli)
    assert (row["pattern"], row["monthly_saving"]) == ("idle prepaid nodes", None)


@pytest.mark.parametrize("call", ["ListMetrics", "GetMetricData"])
def test_refused_readings_cost_one_line_and_keep_the_cost(cluster, cli, call):
    publish(cluster, "i-1", -9 * DAY)
    cluster.calls.refuse(call, "AccessDenied", naming="ContainerInsights")
    data = cli("audit", "--json").data
    assert (data["monthly_cost"], len(data["unread"])) == (pytest.approx(2 * NODE_MONTH), 1)


def test_the_showback_has_the_same_idle_share(cluster, cli):
    publish(cluster, "i-0", DAY)
    publish(cluster, "i-1", -30 * DAY)
    cluster.invoke("endpoints")
    cluster.wait(120)
    group = cli("showback", "--json").data["total"]
    assert (group["x_IdlePercentOfMeasured"], line(cli)["idle_percent_of_measured"]) == pytest.approx((50, 50))
