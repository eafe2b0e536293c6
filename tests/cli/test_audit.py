import csv
import io

import pytest

from gpu_warden.core.units import DAY, HOUR
from gpu_warden.simulator.services.cloudwatch import Series
from gpu_warden.simulator.services.machine import IDLE, Load

WEEK = {"age": 8 * DAY, "busy_until": -99_999}


def only(cli):
    (resource,) = cli("audit", "--json").data["resources"]
    return resource


@pytest.mark.parametrize(
    ("instance_type", "traits", "pattern", "remedy", "saving"),
    [
        ("g5.xlarge", {"busy_until": -3000}, "forgotten run", "gpu-warden = training", 1.006 * 730),
        ("g5.xlarge", {}, "idle dev host", "gpu-warden = dev", 1.006 * 730 * 167 / 168),
        ("g5.xlarge", {"then": Load(gpu=7, cores=3.9)}, "starved GPU", "data loader", 1.006 * 730 * 0.9),
        (
            "p5.4xlarge",
            {"then": Load(gpu=11, cores=2, memory_mb=30_000)},
            "oversized",
            "g6e.xlarge",
            (6.88 - 1.861) * 730,
        ),
        ("g5.12xlarge", {"then": Load(gpu=(90, 0, 0, 0))}, "stranded GPUs", "g5.xlarge", (5.672 - 1.006) * 730),
        (
            "g5.12xlarge",
            {"then": Load(gpu=(90, 0, 0, 0)), "layout": "per-gpu"},
            "stranded GPUs",
            "g5.xlarge",
            4.666 * 730,
        ),
        ("g5.xlarge", {"then": Load(gpu=85)}, "commitment candidate", "63.0% occupancy", 1.006 * 730 * 0.37),
        ("g5.xlarge", {"layout": "none"}, "unknown", "CloudWatch agent", None),
        ("g5.xlarge", {"more": {"CapacityReservationId": "cr-1"}}, "prepaid", "saves nothing", None),
    ],
)
def test_each_pattern_gets_one_remedy_and_its_figure(aws, cli, instance_type, traits, pattern, remedy, saving):
    aws.host(None, instance_type, **WEEK | traits)
    aws.calls.writes.clear()
    found = only(cli)
    assert (found["pattern"], found["monthly_saving"]) == (pattern, saving and pytest.approx(saving, rel=0.002))
    assert remedy in found["remedy"]
    assert found["monthly_cost"] == pytest.approx(found["hourly"] * 730)
    assert aws.calls.writes == []


def test_repeated_jobs_are_priced_at_spot(aws, cli):
    host = aws.host(None, **WEEK)
    for day in range(1, 8):
        host.work(Load(gpu=90), aws.start - day * DAY)
        host.work(IDLE, aws.start - day * DAY + 20 * HOUR)
    found = only(cli)
    assert (found["pattern"], found["monthly_saving"]) == ("Spot candidate", pytest.approx(1.006 * 730 * 0.65))


def test_an_endpoint_gets_its_cost_a_request_and_a_ready_hours_tag(aws, cli):
    aws.endpoint(shape="plain", role=None)
    by_day = Series(lambda minute: [10 * (6 <= minute // 60 % 24 < 22)])
    aws.cloudwatch.publish("AWS/SageMaker", "Invocations", {"EndpointName": "chat", "VariantName": "main"}, by_day)
    found = only(cli)
    assert (found["hours_tag"], found["mean_percent"]) == ("daily 06:00-22:00 UTC", None)
    assert found["per_thousand_requests"] == pytest.approx(2 * 1.408 * 24 / 9.6)
    assert found["monthly_saving"] / found["monthly_cost"] == pytest.approx(0.167, abs=0.001)  # two fall to one


def test_spend_is_grouped_and_missing_tags_and_old_disks_are_called_out(aws, cli):
    tagged, untagged = aws.host(None, tags={"Team": "Vision"}), aws.host(None, "p5e.48xlarge")
    aws.host(None, "m5.large")
    aws.host(None, age=90 * DAY).become("stopped", aws.start - 31 * DAY)
    aws.host(None, age=90 * DAY).become("stopped", aws.start - 29 * DAY)
    data = cli("audit", "--json", "--require", "Owner").data
    assert [group["name"] for group in data["groups"]] == ["vision", ""]
    assert data["missing_tags"] == {"team": [untagged.id], "owner": [tagged.id, untagged.id]}
    assert [disks["monthly_cost"] for disks in data["stopped_disks"]] == [80]
    assert "No price is known for 1 resource" in cli("audit").out


def test_tags_stay_text_in_csv_and_html(aws, cli, tmp_path):
    aws.host(None, tags={"Name": '=HYPERLINK("x")', "team": '@"><script>alert(1)</script>'})
    (row,) = csv.DictReader(io.StringIO(cli("audit", "--csv", "--html", "page.html").out))
    assert (row["name"][:2], row["team"][:2], row["hourly"]) == ("'=", "'@", "1.006")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(sign in page for sign in ("<script", "http://", "https://"))


def test_a_refused_part_is_named_and_hides_no_other(aws, cli):
    aws.host(None)
    aws.calls.refuse("ListEndpoints", "AccessDeniedException")
    result = cli("audit", "--json", "--region", "us-east-1, EU-WEST-1")
    assert {one["region"] for one in result.data["resources"]} == {"us-east-1", "eu-west-1"}
    assert (result.status, len(result.data["unread"])) == (1, 2)
