"""`resize`, and `--type` of `start` and `restore`."""

import pytest

from gpu_warden.clock import now
from gpu_warden.core.money.list_prices import FALLBACK
from gpu_warden.core.tags import FALLBACK_TYPES, NEXT_TYPE
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Inside
from tests.kinds.host.types.stories import types_set
from tests.stories import finish, history, once_before, pause, posted, stops


@pytest.fixture
def box(aws):
    host = aws.host(busy_until=-100, tags={"Name": "box"})
    aws.run(15)
    return host


@pytest.fixture
def running(aws):
    return aws.host("dev", "g5.12xlarge", busy_until=60, tags={"Name": "big"})


@pytest.mark.parametrize("typed", ["g5.2xlarge", " G5.2XLarge ", "ml.g5.2xlarge"])
def test_a_stopped_host_is_resized_at_once_and_stays_stopped(aws, cli, box, typed):
    done = cli("resize", "box", typed, stdin="y\n")
    assert (done.status, box.type, box.state, NEXT_TYPE in box.tags) == (0, "g5.2xlarge", "stopped", False)
    assert "g5.xlarge ($1.01/h) to g5.2xlarge ($1.21/h)" in done.out


def test_nothing_is_resized_without_a_yes(aws, cli, box):
    assert (cli("resize", "box", "g5.2xlarge", stdin="n\n").status, types_set(aws)) == (1, [])


def test_a_running_host_is_resized_at_its_next_stop_which_comes_no_sooner(aws, cli, running):
    assert cli("resize", "big", "g5.xlarge", "--yes").status == 0
    aws.run(119)
    assert running.type == "g5.12xlarge"
    aws.run(130)
    assert (stops(aws, running), running.type, NEXT_TYPE in running.tags) == ([120], "g5.xlarge", False)
    assert len(posted(aws, running.id, "resized")) == 1


def test_a_start_that_comes_before_the_sweep_gets_the_new_type(aws, cli, running):
    cli("resize", "big", "g5.xlarge", "--yes")
    running.become("stopped", now())
    assert (cli("start", "big").status, running.type, running.state) == (0, "g5.xlarge", "running")


def test_naming_its_present_type_calls_a_resize_off(aws, cli, running):
    cli("resize", "big", "g5.xlarge", "--yes")
    assert "does not become a g5.xlarge" in cli("resize", "big", "g5.12xlarge").out
    aws.run(130)
    assert (running.state, types_set(aws)) == ("stopped", [])


def test_a_pause_holds_a_resize_back(aws, cli, running):
    cli("resize", "big", "g5.xlarge", "--yes")
    pause(aws)
    running.become("stopped", now())
    aws.run(20)
    assert types_set(aws) == []
    pause(aws, False)
    aws.run(30)
    assert types_set(aws) == ["g5.xlarge"]


@pytest.mark.parametrize(
    ("traits", "who"),
    [
        ({"tags": {"aws:cloudformation:stack-name": "lab"}}, "CloudFormation"),
        ({"more": {"ClientToken": "terraform-20270112"}}, "Terraform"),
        ({"tags": {"ManagedBy": "Terraform"}}, "Terraform"),
    ],
)
def test_it_says_who_would_undo_the_change_before_it_asks(aws, cli, traits, who):
    assert who in cli("resize", aws.host(**traits).id, "g5.2xlarge", stdin="n\n").out


@pytest.mark.parametrize(
    ("traits", "wanted", "why"),
    [
        ({}, "g5g.xlarge", "x86_64"),
        ({}, "g5.3xlarge", "has no type"),
        ({"spot": "persistent"}, "g5.2xlarge", "Spot"),
        ({"tags": {"aws:autoscaling:groupName": "workers"}}, "g5.2xlarge", "Auto Scaling"),
        ({"role": None}, "g5.2xlarge", "not opted in"),
        ({"role": "watch"}, "g5.2xlarge", "only watches"),
    ],
)
def test_a_resize_that_could_not_work_is_refused(aws, cli, traits, wanted, why):
    host = aws.host(**traits)
    assert cli("resize", host.id, wanted, "--yes").refused(why)
    assert (types_set(aws), NEXT_TYPE in host.tags) == ([], False)


def test_a_host_that_is_started_while_the_question_waits_is_resized_later(aws, cli, box):
    once_before(aws, "DescribeInstanceTypeOfferings", lambda: box.become("running", now()))
    assert "at its next stop" in cli("resize", "box", "g5.2xlarge", "--yes").out
    assert box.type == "g5.xlarge"


def test_start_tries_the_fallback_types_with_no_right_to_the_table(aws, cli, box):
    box.tags[FALLBACK_TYPES] = "G6E.xlarge; g5.2xlarge"
    aws.ec2.short_of = {"g5.xlarge"}
    aws.calls.refuse("GetItem", "AccessDeniedException")
    assert "runs as g6e.xlarge ($1.86/h)" in cli("start", "box").out


def test_start_moves_on_when_ec2_accepts_and_then_has_no_room(aws, cli, box):
    box.tags[FALLBACK_TYPES] = "g6e.xlarge, g5.2xlarge"
    aws.ec2.short_of = {"g5.xlarge", "g6e.xlarge"}
    aws.ec2.is_short_at_once = False
    assert (cli("start", "box").status, box.type) == (0, "g5.2xlarge")


def test_start_without_the_tag_names_the_way_out(aws, cli, box):
    aws.ec2.short_of = {"g5.xlarge"}
    done = cli("start", "box", "--wait", "1m")
    assert (done.status, FALLBACK_TYPES in done.err, types_set(aws)) == (1, True, [])


def test_start_as_a_type_does_it_once(aws, cli, box):
    assert (cli("start", "box", "--type", "g5.2xlarge").status, box.type) == (0, "g5.2xlarge")
    aws.run(120)
    assert (box.state, box.type) == ("stopped", "g5.xlarge")


def test_start_as_a_type_that_fails_leaves_its_own(aws, cli, box):
    aws.ec2.short_of = {"g5.2xlarge"}
    assert (cli("start", "box", "--type", "g5.2xlarge", "--wait", "1m").status, box.type) == (1, "g5.xlarge")
    assert "x86_64" in cli("start", "box", "--type", "g5g.xlarge").err
    assert (cli("start", "box", "--type", "huge").status, box.state) == (2, "stopped")


def test_a_running_host_is_not_started_as_another_type(aws, cli, running):
    assert cli("start", "big", "--type", "g5.xlarge").refused("Only a stopped host")


def test_a_spot_request_that_is_not_ready_is_tried_again(aws, cli, box):
    aws.calls.refuse("StartInstances", "IncorrectSpotRequestState")
    aws.calls.before.insert(0, lambda call: now() >= aws.at(17) and aws.calls.before.clear())
    assert (cli("start", "box").status, box.state) == (0, "running")


@pytest.fixture
def terminated(aws):
    host = aws.host("training", "p5.48xlarge")
    finish(host)
    aws.run(60)
    return host


def test_a_file_can_be_fetched_from_a_small_host_in_another_subnet(aws, cli, terminated):
    aws.ec2.short_of = {"p5.48xlarge"}
    done = cli("restore", terminated.id, "--type", "m5.large", "--subnet", "subnet-0b")
    (launch,) = aws.ec2.launches
    assert (launch["InstanceType"], launch["NetworkInterfaces"][0]["SubnetId"]) == ("m5.large", "subnet-0b")
    assert "stop it yourself" in done.out


@pytest.mark.parametrize(("wanted", "why"), [("g5g.xlarge", "x86_64"), ("g9.xlarge", "has no type")])
def test_nothing_is_restored_as_a_type_that_could_not_boot(aws, cli, terminated, wanted, why):
    assert (cli("restore", terminated.id, "--type", wanted).refused(why), aws.ec2.launches) == (True, [])


def test_a_restore_that_meets_a_shortage_names_the_ways_out(aws, cli, terminated):
    aws.ec2.sold_out = True
    assert cli("restore", terminated.id).refused("--type or --subnet")
    assert cli("restore", terminated.id, "--subnet", "us-east-1b").status == 2


@pytest.mark.parametrize(("tags", "becomes"), [({}, "g5.12xlarge"), ({"gpu-warden:local-disk": "erase"}, "g5.xlarge")])
def test_a_resize_is_called_off_if_the_files_that_must_come_back_would_not_fit(aws, cli, tags, becomes):
    host = aws.host("dev", "g5.12xlarge", inside=Inside(local_bytes=300 * 10**9), tags=tags)
    assert "from 3,800 to 250 GB" in cli("resize", host.id, "g5.xlarge", "--yes").out
    aws.run(120)
    assert (host.state, host.type, NEXT_TYPE in host.tags) == ("stopped", becomes, False)
    assert len(posted(aws, host.id, "type-stays")) == (not tags)


def test_calling_a_resize_off_never_makes_a_borrowed_type_its_own(aws, cli, box):
    cli("start", "box", "--type", "g6e.xlarge")
    cli("resize", "box", "g5.2xlarge", "--yes")
    earlier = cli("resize", "box", "g5.4xlarge", "--yes").out.split()[-1]
    cli("resize", "box", earlier, "--yes")
    aws.run(120)
    assert (box.state, box.type) == ("stopped", "g5.xlarge")


def test_a_resize_that_does_not_fit_leaves_no_host_on_a_borrowed_type(aws, cli):
    host = aws.host("dev", "g5.4xlarge", busy_until=-100)
    aws.run(15)
    cli("start", host.id, "--type", "g5.12xlarge")
    host.inside.local_bytes = 300 * 10**9
    cli("resize", host.id, "g5.xlarge", "--yes")
    aws.run(160)
    assert (host.state, host.type) == ("stopped", "g5.4xlarge")


def test_a_resize_goes_by_the_files_at_its_stop_and_not_by_an_earlier_count(aws, cli):
    host = aws.host("dev", "g5.12xlarge", inside=Inside(local_bytes=300 * 10**9), busy_until=-45)
    host.work(TRAINING, aws.at(6))
    host.work(IDLE, aws.at(60))
    aws.run(40)
    host.inside.local_bytes = 10**9
    cli("resize", host.id, "g5.xlarge", "--yes")
    aws.run(200)
    assert (host.state, host.type) == ("stopped", "g5.xlarge")


def test_start_as_a_type_says_the_price_before_it_tries(aws, cli, box):
    aws.ec2.sold_out = True
    assert "p5.48xlarge ($55.04/h)" in cli("start", "box", "--type", "p5.48xlarge", "--wait", "1m").err


def test_start_in_a_shortage_says_that_its_tag_is_unreadable(aws, cli, box):
    box.tags[FALLBACK_TYPES] = "something bigger"
    aws.ec2.sold_out = True
    assert "not an EC2 instance type" in cli("start", "box", "--wait", "1m").err


@pytest.mark.parametrize(("types", "is_named"), [("g5.2xlarg", True), ("g5.2xlarge", False), ("None", False)])
def test_doctor_names_a_fallback_type_that_could_not_be_used(aws, cli, box, types, is_named):
    box.tags[FALLBACK_TYPES] = types
    assert (FALLBACK_TYPES in cli("doctor").out) == is_named


@pytest.mark.parametrize("asked", [["g5.2xlarge"], ["g5.2xlarge", "g5.xlarge"]], ids=["resized", "called off"])
def test_a_resize_during_a_borrowed_run_changes_none_of_that_runs_figures(aws, cli, box, asked):
    box.tags[FALLBACK_TYPES] = "g5.12xlarge"
    aws.ec2.short_of = {"g5.xlarge"}
    cli("start", "box")
    aws.run(30)
    for wanted in asked:
        cli("resize", "box", wanted, "--yes")
    aws.run(120)
    entries = history(aws, box.id)
    extra = sum(entry.evidence["dollars"] for entry in entries if entry.event == "resized")
    assert {entry.resource.hourly for entry in entries if entry.event == "stopped"} == {FALLBACK["g5.xlarge"]}
    hours = (box.times("stopped")[-1] - box.booted).total_seconds() / 3600
    assert (box.type, extra) == (asked[-1], pytest.approx((5.672 - 1.006) * hours, rel=0.01))


def test_a_resize_that_does_not_fit_is_called_off_before_a_start_can_follow_the_stop(aws, cli):
    host = aws.host("dev", "g5.12xlarge", inside=Inside(local_bytes=300 * 10**9))
    cli("resize", host.id, "g5.xlarge", "--yes")
    seen = []
    once_before(aws, "StopInstances", lambda: seen.append(NEXT_TYPE in host.tags))
    aws.run(120)
    assert seen == [False]
