"""`doctor --deep`. Its questions about roles are tested in tests/infra/iam/test_deep_doctor.py."""

import pytest

from gpu_warden.core.units import DAY, HOUR
from gpu_warden.demo.nightly import training_job
from gpu_warden.simulator.services import catalog
from gpu_warden.simulator.services.base import Refused
from gpu_warden.simulator.services.costs import Charge
from gpu_warden.simulator.services.hosts.machine import IDLE, Load


@pytest.fixture
def deep(cli):
    def checks(name):
        return [check for check in cli("doctor", "--deep", "--json").data["checks"] if check["name"] == name]

    return checks


def test_a_healthy_account_passes_and_nothing_is_written(aws, cli):
    aws.host(busy_until=-45)
    training_job(aws, "nightly", (aws.start - DAY, aws.start - DAY + HOUR, True))
    aws.calls.writes.clear()
    result = cli("doctor", "--deep")
    assert (result.status, aws.calls.writes, aws.slack.posts) == (0, [], [])
    for words in ("$1.01 per hour", "It found 1 of 1 recent training job", "All 8 kinds", "The limit is 15m"):
        assert words in result.out


@pytest.mark.parametrize(
    ("resting", "words", "fix"),
    [
        (IDLE, "CPU use peaked at 0.05 cores. Idle means below 0.75 cores.", ""),
        (Load(cores=1.2), "CPU use peaked at 1.20 cores", "idle.cpu_cores"),
        (Load(network=3), "network use peaked at 3.00 MB/s", "idle.network_mb_per_s"),
    ],
)
def test_background_work_is_compared_with_the_thresholds(aws, deep, resting, words, fix):
    aws.host(busy_until=-200, then=resting, tags={"Name": "box"})
    last = deep("idle load of box")[-1]
    assert (words in last["found"], fix in last["fix"], last["ok"]) == (True, True, not fix)


def test_a_hosts_own_policy_sets_its_threshold(aws, deep):
    aws.deploy('policy = [{ name = "noisy", cpu_cores = 2 }]')
    aws.host(busy_until=-200, then=Load(cores=1.2), tags={"Name": "box"})
    (check,) = deep("idle load of box")
    assert (check["ok"], "below 2 cores" in check["found"]) == (True, True)


def test_the_advice_names_the_policy_that_sets_the_threshold(aws, deep):
    aws.deploy('policy = [{ name = "noisy", cpu_cores = 1 }]')
    aws.host(busy_until=-200, then=Load(cores=1.2), tags={"Name": "box"})
    assert 'cpu_cores in the policy "noisy"' in deep("idle load of box")[0]["fix"]


@pytest.mark.parametrize(("idle_after", "is_ok"), [("30m", True), ("1h", False)])
def test_an_hourly_background_job_matters_only_to_a_window_that_cannot_avoid_it(aws, deep, idle_after, is_ok):
    host = aws.host(busy_until=-400, tags={"Name": "box", "gpu-warden:idle-after": idle_after})
    for minute in range(-420, 0, 60):
        host.work(Load(cores=1.5), aws.at(minute))
        host.work(IDLE, aws.at(minute + 5))
    assert [check["ok"] for check in deep("idle load of box")] == [is_ok]


@pytest.mark.parametrize(("idle_after", "busy_until"), [("30m", -45), ("never", -400)])
def test_cpu_work_is_no_failure_if_it_is_short_or_the_host_is_never_stopped(aws, deep, idle_after, busy_until):
    aws.host(busy_until=busy_until, then=Load(cores=3), tags={"Name": "box", "gpu-warden:idle-after": idle_after})
    assert [(check["ok"], check["note"]) for check in deep("idle load of box")] == [(True, True)]


@pytest.mark.parametrize("more", [[], ["--profile", "other"]])
def test_a_profiles_name_is_hidden(aws, cli, more):
    out = cli("doctor", "--deep", "--profile", "lin.wu", *more).out
    assert ("could not be found" in out, "lin.wu" in out) == (True, False)


def test_a_host_whose_gpus_always_worked_is_not_said_to_pass(aws, deep):
    aws.host(busy_until=999, tags={"Name": "box"})
    (check,) = deep("idle load of box")
    assert (check["note"], check["found"][:11]) == (True, "Not checked")


def test_late_metrics_fail(aws, deep):
    aws.host(busy_until=999)
    for key, series in aws.cloudwatch.series.items():
        aws.cloudwatch.series[key] = series._replace(lag=25) if key[0] == "AWS/EC2" else series
    (cpu,) = deep("delay of CPU metrics")
    (gpu,) = deep("delay of GPU metrics")
    assert (cpu["ok"], "at most 20m" in cpu["found"], gpu["ok"]) == (False, True, True)


def test_a_job_that_search_lacks_fails(aws, deep, monkeypatch):
    training_job(aws, "nightly", (aws.start - DAY, aws.start - DAY + HOUR, True))
    monkeypatch.setattr(aws.sagemaker, "search", lambda _: {"Results": []})
    (check,) = deep("SageMaker Search")
    assert (check["ok"], check["found"]) == (False, "It lacks 1 of 1 recent training job. One changed 23h ago.")


def test_the_built_in_prices_do_not_hide_a_price_list_that_is_refused(aws, deep):
    aws.host(busy_until=999)
    aws.calls.refuse("GetProducts", "AccessDeniedException")
    assert [check["ok"] for check in deep("price of g5.xlarge")] == [False]


def test_a_usage_type_that_the_price_list_spells_otherwise_is_named(aws, deep, monkeypatch):
    monkeypatch.setattr(catalog, "SAGEMAKER_USES", [use for use in catalog.SAGEMAKER_USES if use != "Notebk:"])
    (check,) = deep("SageMaker prices")
    assert (check["ok"], check["found"].endswith("usage types Notebk:")) == (False, True)


@pytest.mark.parametrize(
    ("charges", "words", "is_ok"),
    [
        ({"BoxUsage:g5.xlarge": 17.77, "USE1-Host:ml.g5.xlarge": 30}, "2 GPU usage types", True),
        ({"BoxUsage:g5.xlarge": 17.77, "USE1-New:ml.g5.xlarge": 30}, "New:ml.g5.xlarge", True),
        ({"BoxUsage:g5.xlarge": 500}, "above Linux's list price", True),
        ({"OtherUsage:g5.xlarge": 17.77}, "has no BoxUsage:g5.xlarge", False),
    ],
)
def test_the_bill_is_compared_with_what_ran_and_no_amount_is_shown(aws, deep, charges, words, is_ok):
    aws.deploy("digest.cost_explorer = true")
    aws.host(busy_until=999, age=9 * DAY)
    for back in range(1, 6):
        day = (aws.start - back * DAY).date()
        aws.costs.days[day] = [Charge(usage_type=name, dollars=dollars) for name, dollars in charges.items()]
    check = deep("usage types on the bill")[-1]
    assert (words in check["found"], check["ok"], "$" in check["found"]) == (True, is_ok, False)


def test_cost_explorer_is_not_paid_for_unless_it_is_turned_on(aws, deep):
    assert deep("usage types on the bill")[0]["note"]
    assert aws.calls.count("GetCostAndUsage") == 0


def test_one_refused_part_leaves_the_others(aws, cli):
    aws.calls.refuse("ListFunctions", "AccessDeniedException")
    checks = {check["name"]: check["ok"] for check in cli("doctor", "--deep", "--json").data["checks"]}
    assert (checks["IAM roles"], checks["SageMaker prices"]) == (False, True)


def test_even_a_refusal_of_the_first_call_names_nobody(aws, cli):
    def refuse(call):
        raise Refused("AccessDenied", f"arn:aws:sts::{aws.account_id}:assumed-role/Dev/lin@example.com may not")

    aws.calls.before.append(refuse)
    status, out, err = cli("doctor", "--deep")
    assert (status, err, "arn:aws:sts::********9012:assumed-role/NAME may not" in out) == (1, "", True)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_report_has_no_secret_and_names_nobody(aws, cli, flags):
    aws.host(tags={"gpu-warden:idle-after": f"ask lin@example.com at {aws.slack.webhook}"})
    cli("pause")
    plain = cli("doctor", *flags).out
    report = cli("doctor", "--deep", *flags).out
    for private in (aws.account_id, "lin@example.com", "not-for-logs", "user/moto"):
        assert (private in plain, private in report) == (True, False), private
