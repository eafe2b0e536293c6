import pytest

from gpu_warden.clock import now
from gpu_warden.core.money.own_cost import monthly_cost
from gpu_warden.core.refused import Refused
from gpu_warden.core.units import DAY
from gpu_warden.operations.savings import savings_between
from gpu_warden.store.checkpoints import USAGE_BEGAN
from tests.stories import ASKING, HOURS, events, finish, stops


def hours_saved(aws):
    return savings_between(aws.deployment, aws.start, now()).hours


@pytest.mark.parametrize(("then", "hours"), [("stopped", pytest.approx(2 - ASKING)), ("stopping", 0), ("running", 0)])
def test_a_stop_earns_credit_only_once_the_host_is_seen_stopped(aws, then, hours):
    host = aws.host(busy_until=-100)
    aws.run(11)
    host.state = then
    aws.wait(130)
    assert (stops(aws, host), hours_saved(aws)) == ([10], 0)
    aws.invoke("sweep")
    assert (hours_saved(aws), events(aws, host.id).count("stopped")) == (hours, 1)


def test_a_restart_before_the_next_look_shows_that_it_was_stopped(aws):
    host = aws.host(busy_until=-100)
    aws.run(11)
    aws.wait(40)
    host.become("running", now())
    aws.wait(50)
    aws.invoke("sweep")
    assert hours_saved(aws) == pytest.approx(0.5 - ASKING)


@pytest.mark.parametrize(("then", "hours"), [("Stopped", 1), ("InService", 0)])
def test_so_does_the_stop_of_a_notebook(aws, then, hours):
    tags = {"gpu-warden": "dev", HOURS: "daily 08:00-10:30"}
    notebook = aws.sagemaker.add_notebook("analysis", "ml.g5.xlarge", tags, aws.at(-60))
    aws.schedules = {"endpoints": 5}
    aws.run(31)
    assert notebook["NotebookInstanceStatus"] == "Stopped"
    notebook.update(NotebookInstanceStatus=then, LastModifiedTime=aws.at(-60))
    aws.run(80)
    notebook.update(NotebookInstanceStatus="Stopped")  # by its owner, if our stop had no effect
    aws.run(90)
    assert hours_saved(aws) == pytest.approx(hours, abs=0.01)


def test_a_stop_keeps_the_price_and_team_that_the_host_had(aws):
    host = aws.host(busy_until=-100, tags={"team": "speech"})
    aws.run(11)
    host.type = "p5.48xlarge"
    host.tags["team"] = "vision"
    aws.run(70)
    saved = savings_between(aws.deployment, aws.start, now()).by("team")
    assert {team: part.gross for team, part in saved.items()} == {"speech": pytest.approx(1.006 * (1 - ASKING))}


def own_cost(aws, first_day, last_day):
    return savings_between(aws.deployment, aws.at(first_day * 1440 - 600), aws.at(last_day * 1440 - 600)).own_cost


@pytest.mark.parametrize("is_recorded", [True, False])
def test_our_own_cost_for_a_past_day_stays_what_it_was(aws, is_recorded):
    hosts = [aws.host(busy_until=9999, age=DAY) for _ in range(20)]
    aws.host(None)
    aws.invoke("sweep")
    aws.wait(2 * 1440)
    before = own_cost(aws, 1, 2)
    assert before == pytest.approx(43.45 * 24 / 730, abs=0.001)
    for host in hosts:
        host.become("terminated", now())
    aws.invoke("sweep")
    aws.wait(5 * 1440)
    if is_recorded:
        aws.invoke("digest")
    assert own_cost(aws, 1, 2) == before
    assert own_cost(aws, 4, 5) < before / 4


def test_our_own_cost_includes_our_snapshots_also_after_they_are_deleted(aws):
    host = aws.host("training", busy_until=-100)
    finish(host)
    aws.run(60)
    assert len(aws.ec2.snapshots) == 2
    aws.wait(2 * 1440)
    aws.invoke("digest")
    aws.ec2.snapshots.clear()
    assert own_cost(aws, 1, 2) == pytest.approx((sum(monthly_cost(hosts=0).values()) + 1000 * 0.05) * 24 / 730)


def test_a_price_that_was_unknown_at_the_stop_is_filled_in_when_it_is_seen(aws):
    aws.host(busy_until=-100, spot="persistent")
    aws.calls.refuse("DescribeSpotPriceHistory", "RequestLimitExceeded")
    aws.run(11)
    aws.calls.before.clear()
    aws.run(70)
    assert savings_between(aws.deployment, aws.start, now()).gross == pytest.approx(1.006 * 0.35 * (1 - ASKING))


def test_no_net_saving_is_given_for_a_fleet_without_a_usage_record(aws):
    aws.host(busy_until=-100)
    aws.run(11)
    aws.deployment.table.delete("mark", USAGE_BEGAN)
    with pytest.raises(Refused):
        savings_between(aws.deployment, aws.start, now())


def test_before_its_first_sweep_a_stack_costs_only_its_fixed_price(aws):
    aws.wait(3)
    own = savings_between(aws.deployment, aws.start, now()).own_cost
    assert own == pytest.approx(sum(monthly_cost(hosts=0).values()) / 730 * 3 / 60)
