"""Each stretch has the type and the rate that it had then, with a stack or without one."""

from functools import partial

import pytest

from gpu_warden.clock import now
from gpu_warden.core.money.daily import midnight
from gpu_warden.core.units import DAY, HOUR
from gpu_warden.demo.nightly import training_job
from gpu_warden.operations.audit.auditor import Auditor
from gpu_warden.operations.showback.report import showback_between
from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.cloudwatch import Series
from gpu_warden.simulator.services.hosts.machine import Load
from gpu_warden.store.usage import read_days

P5, G5, ML_G5, ML_TRAIN = 55.04, 1.006, 1.408, 1.697
approx = partial(pytest.approx, rel=0.001)  # paced calls move the clock by a few seconds


def record(aws):
    aws.invoke("digest", {"source": "gpu-warden.usage"})


def total(aws):
    return showback_between(aws.deployment, midnight(aws.start.date()), now(), by=None).total


def audit(aws):
    return Auditor(aws.deployment, stack=aws.deployment).everything()


def run_for(aws, host, start, hours):
    aws.wait(start * 60)
    host.become("running", now())
    aws.wait((start + hours) * 60)
    host.become("stopped", now())


def ran_for_four_hours(aws, instance_type="p5.48xlarge", **traits):
    host = aws.host(None, instance_type, age=4 * HOUR, **traits)
    host.become("stopped", now())
    return host


def test_a_resized_host_costs_each_type_for_its_hours_and_a_month_at_todays(aws):
    host = ran_for_four_hours(aws, layout="none")
    aws.invoke("sweep")
    for day in range(1, 4):
        aws.wait(day * 1440)
        record(aws)
    aws.ec2.resize(host, "g5.xlarge")
    run_for(aws, host, 72, hours=4)
    (line,) = audit(aws).lines
    assert line.week_cost == approx(4 * P5 + 4 * G5)
    assert line.cost == approx(8 * G5 * 730 / 80)


@pytest.mark.parametrize(("layout", "new_type"), [("rollup", "g5.xlarge"), ("per-gpu", "p4d.24xlarge")])
def test_with_no_stack_a_boot_on_other_cards_has_no_known_price(aws, layout, new_type):
    host = ran_for_four_hours(aws, layout=layout)
    aws.ec2.resize(host, new_type)
    run_for(aws, host, 2, hours=3)
    aws.wait(360)
    host.become("running", now())
    aws.wait(480)
    (line,) = audit(aws).lines
    assert line.unpriced_hours == approx(4)
    assert line.hours == approx(9)


def test_a_host_that_was_resized_after_its_last_boot_is_not_priced_at_the_new_type(aws):
    aws.ec2.resize(ran_for_four_hours(aws, "g5.xlarge"), "p5.48xlarge")
    (line,) = audit(aws).lines
    assert line.week_cost is None


def test_a_dimension_names_the_type_of_an_earlier_boot(aws):
    host = ran_for_four_hours(aws, layout="none")
    dimensions = {"InstanceId": host.id, "InstanceType": host.type}
    earlier = Series(lambda minute: [50] * bool(host.load(minute)), end=int(now().timestamp() // 60))
    aws.cloudwatch.publish("CWAgent", "nvidia_smi_utilization_gpu", dimensions, earlier)
    host.type = "g5.xlarge"
    run_for(aws, host, 2, hours=3)
    (line,) = audit(aws).lines
    assert line.week_cost == approx(4 * P5 + 3 * G5)


@pytest.mark.parametrize("layout", ["rollup", "none"])
def test_boots_that_no_check_saw_count(aws, layout):
    host = ran_for_four_hours(aws, layout=layout)
    aws.invoke("sweep")
    for start in (1, 7, 16):
        run_for(aws, host, start, hours=2.05)
    aws.wait(20 * 60)
    aws.invoke("sweep")
    assert total(aws).list_cost == approx((4 + 3 * 2.05) * P5)


def test_spot_hours_cost_what_spot_cost_then(aws):
    aws.ec2.spot_shares |= {aws.start - 5 * HOUR: 0.5, aws.start - HOUR: 0.25, aws.start + HOUR: 0.9}
    ran_for_four_hours(aws, spot="persistent")
    aws.wait(120)
    aws.invoke("sweep")
    assert total(aws).list_cost == approx(P5 * (3 * 0.5 + 0.25))
    assert audit(aws).lines[0].week_cost == approx(P5 * (3 * 0.5 + 0.25))


@pytest.mark.parametrize("more", [{"InstanceLifecycle": "capacity-block"}, {"Placement": {"Tenancy": "host"}}])
def test_hours_that_were_paid_for_as_a_whole_have_no_price_of_their_own(aws, more):
    ran_for_four_hours(aws, more=more)
    aws.invoke("sweep")
    assert total(aws).unpriced_hours == approx(4)
    assert audit(aws).cost is None


def test_stored_days_are_corrected_once_sagemaker_says_what_a_spot_job_cost(aws):
    spot = {"EnableManagedSpotTraining": True, "BillableTimeInSeconds": 15 * 3600}
    training_job(aws, "pretrain", (aws.start, aws.start + 60 * HOUR, True), **spot)
    aws.invoke("sweep")
    aws.wait(40 * 60)
    record(aws)
    assert total(aws).list_cost == approx(40 * ML_TRAIN)
    assert total(aws).provisional_cost == approx(40 * ML_TRAIN)
    aws.wait(61 * 60)
    assert total(aws).provisional_cost == 0
    assert total(aws).list_cost == approx(15 * ML_TRAIN)
    record(aws)
    assert not any(day.is_provisional for day in read_days(aws.deployment.table).values())
    aws.sagemaker.jobs["pretrain"]["BillableTimeInSeconds"] = 0  # which only today, not yet stored, now shows
    assert total(aws).list_cost == approx(38 / 4 * ML_TRAIN)


def test_no_plan_pays_for_a_spot_job(aws):
    aws.savings_plans.buy(10, aws.start - DAY, aws.start + DAY)
    aws.savings_plans.plans[0]["savingsPlanType"] = "SageMaker"
    spot = {"EnableManagedSpotTraining": True, "BillableTimeInSeconds": 3600}
    training_job(aws, "pretrain", (aws.start, aws.start + 4 * HOUR, True), **spot)
    aws.invoke("sweep")
    aws.wait(5 * 60)
    assert total(aws).known_effective_cost == approx(ML_TRAIN)


def test_unused_reserved_hours_are_in_the_showback_and_are_idle(aws):
    reservation = {"OwnerId": aws.account_id, "State": "active", "InstanceType": "p5.48xlarge"}
    reservation |= {"StartDate": aws.start, "AvailableInstanceCount": 2, "CapacityReservationId": "cr-1"}
    aws.ec2.reservations.append(reservation)
    aws.invoke("sweep")
    aws.wait(1440)
    record(aws)
    assert total(aws).list_cost == approx(48 * P5)
    assert total(aws).idle_gpu_hours == approx(48 * 8)
    assert audit(aws).cost == approx(2 * P5 * 730)


def test_resources_that_are_three_days_old_are_not_taken_to_have_been_off(aws):
    born = aws.start - 3 * DAY
    aws.host(None, age=3 * DAY)
    aws.endpoint(shape="plain", role=None).created = born
    aws.sagemaker.add_notebook("analysis", "ml.g5.xlarge", {}, born)
    aws.sagemaker.add_cluster("pretrain", "ml.g5.xlarge", {}, [born])
    hourly = {line.kind: line.cost / 730 for line in audit(aws).lines}
    assert hourly == approx({"host": G5, "endpoint": 2 * ML_G5, "notebook": ML_G5, "hyperpod": ML_G5})


def test_an_old_host_that_was_started_three_days_ago_was_off_for_four(aws):
    host = aws.host(None, age=30 * DAY)
    host.become("stopped", aws.start - 20 * DAY)
    host.become("running", aws.start - 3 * DAY)
    assert audit(aws).cost == approx(G5 * 730 * 3 / 7)


def test_a_host_and_its_replacement_cost_as_much_as_one(aws):
    old = aws.host(None, age=30 * DAY)
    aws.invoke("sweep")
    old.become("terminated", now())
    aws.host(None, age=0 * HOUR)
    aws.invoke("sweep")
    aws.wait(3 * 1440)
    assert audit(aws).cost == approx(G5 * 730)


def test_a_deleted_endpoint_that_the_stack_saw_is_in_the_audit(aws):
    aws.schedules = {"endpoints": 30}
    aws.endpoint(shape="plain", role=None).created = aws.start
    aws.run(120)
    aws.sagemaker.endpoints.clear()
    aws.run(180)
    (line,) = audit(aws).lines
    assert line.is_gone
    assert line.week_cost == approx(2 * 2 * ML_G5)


@pytest.mark.parametrize("layout", ["rollup", "per-gpu"])
def test_each_boot_of_a_resized_host_has_the_idle_cards_of_its_own_type(aws, layout):
    host = ran_for_four_hours(aws, layout=layout, busy_until=-240, then=Load(gpu=(90, 0, 0, 0, 0, 0, 0, 0)))
    aws.invoke("sweep")
    aws.wait(60)
    aws.ec2.resize(host, "g5.12xlarge")
    run_for(aws, host, 1, hours=2)
    aws.wait(240)
    aws.invoke("sweep")
    assert total(aws).idle_gpu_hours == approx(4 * 7 + 2 * 3)
    assert audit(aws).idle_percent == approx(100 * 34 / 40)


@pytest.mark.parametrize("days_stopped", [0, 3])
def test_a_stopped_host_that_is_started_and_terminated_in_a_break_counts(aws, days_stopped):
    host = ran_for_four_hours(aws, layout="none")
    for day in range(days_stopped + 1):
        aws.wait(day * 1440)
        aws.invoke("sweep")
        record(aws)
    run_for(aws, host, 24 * (days_stopped + 1), hours=5)
    host.become("terminated", now())
    aws.wait((days_stopped + 2) * 1440)
    aws.invoke("sweep")
    record(aws)
    assert total(aws).list_cost == approx(9 * P5)


def reporting_endpoint(aws, minutes, load=50):
    """It has two instances, which send readings for that long."""
    endpoint = aws.endpoint(shape="plain", role=None)
    endpoint.created = aws.start
    readings = Series(lambda _: [load, load], first=minute_of(aws.start), end=minute_of(aws.start) + minutes)
    variant = {"EndpointName": "chat", "VariantName": "main"}
    aws.cloudwatch.publish("/aws/sagemaker/Endpoints", "GPUUtilization", variant, readings)
    aws.invoke("endpoints")
    return endpoint


def test_an_endpoint_that_was_deleted_early_in_a_break_of_days_ends_with_its_readings(aws):
    reporting_endpoint(aws, minutes=300)
    aws.sagemaker.endpoints.clear()
    aws.wait(3 * 1440)
    aws.invoke("endpoints")
    assert total(aws).list_cost == approx(2 * 5 * ML_G5)


def test_the_audits_idle_share_includes_endpoints(aws):
    reporting_endpoint(aws, minutes=240, load=0)
    aws.host(None, age=0 * HOUR, busy_until=240)
    aws.wait(240)
    assert audit(aws).idle_percent == pytest.approx(100 * 2 / 3, abs=0.5)


def test_a_last_boot_in_a_break_has_no_known_price_if_its_agent_saw_no_cards(aws):
    host = ran_for_four_hours(aws)
    aws.invoke("sweep")
    aws.wait(1440)
    aws.ec2.resize(host, "m5.large")
    run_for(aws, host, 24, hours=5)
    host.become("terminated", now())
    aws.wait(2 * 1440)
    aws.invoke("sweep")
    assert total(aws).list_cost == approx(4 * P5)
    assert total(aws).unpriced_hours == approx(5)


def test_the_audit_has_a_hosts_cost_even_if_its_metrics_cannot_be_listed(aws):
    ran_for_four_hours(aws)
    aws.calls.refuse("ListMetrics", "AccessDenied")
    (line,) = audit(aws).lines
    assert line.week_cost == approx(4 * P5)
    assert not line.measured_gpu_hours
    assert not line.remedy.action
