import pytest

from gpu_warden.clock import now
from gpu_warden.core.money.list_prices import FALLBACK
from gpu_warden.core.tags import NEXT_TYPE
from gpu_warden.operations.savings import savings_between
from gpu_warden.simulator.services.catalog import MODELS
from tests.kinds.endpoint.stories import delete_stack
from tests.kinds.host.types.stories import OPENING, before_a_shortage, types_set
from tests.stories import history, once_before, pause, posted, said, starts, stops


def test_the_types_are_tried_in_order_and_its_own_comes_back_at_the_next_stop(aws):
    host = before_a_shortage(aws, short_of={"g5.xlarge", "g5.2xlarge"})
    aws.run(OPENING + 10)
    assert (starts(aws, host), host.type) == ([OPENING], "g6e.xlarge")
    assert "runs as g6e.xlarge ($1.86/h), and is a g5.xlarge ($1.01/h) again" in said(aws, host.id)
    aws.run(OPENING + 200)
    assert (host.state, types_set(aws)) == ("stopped", ["g5.2xlarge", "g6e.xlarge", "g5.xlarge"])
    assert (NEXT_TYPE in host.tags, posted(aws, host.id, "type-stays")) == (False, [])


def test_its_own_type_is_written_down_before_any_change(aws):
    host = before_a_shortage(aws)
    seen = []
    once_before(aws, "ModifyInstanceAttribute", lambda: seen.append(host.tags[NEXT_TYPE].split()[0]))
    aws.run(OPENING + 1)
    assert seen == ["g5.xlarge"]


def test_when_all_fail_it_keeps_its_own_type_and_is_tried_again_with_one_message(aws):
    host = before_a_shortage(aws, short_of={"g5.xlarge", "g5.2xlarge", "g6e.xlarge"})
    aws.run(OPENING + 30)
    assert (host.state, host.type, len(aws.slack.about(host.id))) == ("stopped", "g5.xlarge", 3)
    assert "As g6e.xlarge: InsufficientInstanceCapacity" in said(aws, host.id)
    aws.ec2.short_of.clear()
    aws.run(OPENING + 45)
    assert (starts(aws, host), host.type, NEXT_TYPE in host.tags) == ([OPENING + 30], "g5.xlarge", False)


def test_a_start_that_is_accepted_and_then_finds_no_room_moves_on_to_the_next_type(aws):
    host = before_a_shortage(aws)
    aws.ec2.is_short_at_once = False
    aws.run(OPENING + 20)
    assert (host.state, host.type) == ("running", "g5.2xlarge")


def test_without_the_tag_nothing_changes_and_the_message_names_types_that_fit(aws, monkeypatch):
    monkeypatch.setitem(MODELS, "g6.xlarge", MODELS["g5.xlarge"]._replace(card="L4"))
    host = before_a_shortage(aws, fallbacks="")
    aws.run(OPENING + 20)
    assert (types_set(aws), NEXT_TYPE in host.tags) == ([], False)
    assert said(aws, host.id).count("gpu-warden:fallback-types = g6.xlarge, g5.2xlarge") == 1


@pytest.mark.parametrize(
    ("unfit", "why"),
    [("g5g.xlarge", "x86_64"), ("m5.large", "no GPU"), ("g6e.xlarge", "offers no"), ("g5.2xlarg", "mean g5.2xlarge")],
)
def test_a_type_on_which_it_could_not_run_is_never_set(aws, unfit, why):
    host = before_a_shortage(aws, fallbacks=unfit)
    aws.ec2.not_offered = {"g6e.xlarge"}
    aws.run(OPENING + 10)
    assert (types_set(aws), why in said(aws, host.id)) == ([], True)


@pytest.mark.parametrize(
    "traits",
    [{"spot": "persistent"}, {"more": {"ProductCodes": [{"ProductCodeId": "x"}]}}],
    ids=["Spot", "Marketplace"],
)
def test_some_hosts_keep_their_type_whatever_the_tag_says(aws, traits):
    host = before_a_shortage(aws, **traits)
    aws.run(OPENING + 10)
    assert (types_set(aws), "Its type is not changed" in said(aws, host.id)) == ([], True)


@pytest.fixture
def borrowing(aws):
    host = before_a_shortage(aws)
    aws.run(OPENING + 20)
    assert host.type == "g5.2xlarge"
    return host


@pytest.mark.parametrize("chosen", ["g5.12xlarge", "g6e.xlarge"])
def test_a_type_that_its_owner_has_chosen_since_is_left(aws, borrowing, chosen):
    borrowing.become("stopped", now())
    aws.ec2.resize(borrowing, chosen)
    aws.run(OPENING + 30)
    assert (borrowing.type, NEXT_TYPE in borrowing.tags) == (chosen, False)


def test_its_own_type_comes_back_after_its_owners_stop_even_during_a_pause(aws, borrowing):
    pause(aws)
    borrowing.become("stopped", now())
    aws.run(OPENING + 25)
    assert borrowing.type == "g5.xlarge"


def test_a_host_that_opts_out_meanwhile_loses_our_tag_and_is_told_how_to_get_its_type(aws, borrowing):
    del borrowing.tags["gpu-warden"]
    aws.run(OPENING + 30)
    assert (borrowing.type, NEXT_TYPE in borrowing.tags) == ("g5.2xlarge", False)
    assert "Value=g5.xlarge" in said(aws, borrowing.id)


def test_a_refused_return_is_one_finding_and_is_tried_again(aws, borrowing):
    aws.calls.refuse("ModifyInstanceAttribute", "UnauthorizedOperation")
    aws.run(OPENING + 220)
    assert len(posted(aws, borrowing.id, "not-resized")) == 1
    aws.calls.before.clear()
    aws.run(OPENING + 230)
    assert borrowing.type == "g5.xlarge"


def test_a_tag_that_was_copied_to_another_host_changes_nothing(aws, borrowing):
    twin = aws.host("dev", "g5.2xlarge", tags=dict(borrowing.tags))
    twin.become("stopped", now())
    aws.run(OPENING + 30)
    assert (twin.type, NEXT_TYPE in twin.tags) == ("g5.2xlarge", False)


def test_a_dearer_type_earns_no_more_by_its_stop_and_counts_as_our_own_cost(aws, borrowing):
    aws.run(OPENING + 300)
    (resized,) = (entry for entry in history(aws, borrowing.id) if entry.event == "resized")
    hours = (stops(aws, borrowing)[-1] - OPENING) / 60
    dearer = FALLBACK["g5.2xlarge"] - FALLBACK["g5.xlarge"]
    assert resized.evidence["dollars"] == pytest.approx(dearer * hours, rel=0.01)
    credits = savings_between(aws.deployment, aws.start, now()).credits
    assert {credit.resource.hourly for credit in credits} == {FALLBACK["g5.xlarge"]}


@pytest.mark.parametrize("writes", range(1, 12))
@pytest.mark.parametrize("short_of", [2, 3], ids=["the last type is free", "none is"])
def test_after_a_crash_at_any_write_it_ends_as_its_own_type(aws, writes, short_of):
    host = before_a_shortage(aws, short_of=["g5.xlarge", "g5.2xlarge", "g6e.xlarge"][:short_of])
    aws.run(OPENING)
    aws.calls.crash_after_writes = writes
    aws.run(OPENING + 30)
    assert host.state == ("running" if short_of == 2 else "stopped")
    aws.calls.crash_after_writes = None
    aws.schedules["sweep"] = 15
    aws.run(OPENING + 260)
    assert (host.state, host.type, NEXT_TYPE in host.tags) == ("stopped", "g5.xlarge", False)


def test_a_spot_request_that_is_not_ready_is_tried_at_the_next_sweep(aws):
    host = before_a_shortage(aws, short_of=(), spot="persistent")
    aws.calls.refuse("StartInstances", "IncorrectSpotRequestState")
    aws.run(OPENING + 1)
    aws.calls.before.clear()
    aws.run(OPENING + 10)
    assert starts(aws, host) == [OPENING + 5]


def test_the_event_for_our_own_tag_prompts_no_further_try(aws):
    host = before_a_shortage(aws, short_of={"g5.xlarge", "g5.2xlarge", "g6e.xlarge"})
    aws.run(OPENING + 1)
    event = {"source": "aws.tag", "resources": [f"arn:aws:ec2:us-east-1:123456789012:instance/{host.id}"]}
    tries = [aws.calls.count("StartInstances")]
    for keys in ([NEXT_TYPE], [NEXT_TYPE, "gpu-warden:fallback-types"]):
        aws.invoke("react", event | {"detail": {"changed-tag-keys": keys}})
        tries.append(aws.calls.count("StartInstances"))
    assert tries == [3, 3, 6]


def test_a_listed_type_that_its_owner_chooses_between_two_tries_stays(aws):
    host = before_a_shortage(aws, short_of={"g5.xlarge", "g5.2xlarge", "g6e.xlarge"})
    aws.run(OPENING + 1)
    aws.ec2.short_of.clear()
    aws.ec2.resize(host, "g6e.xlarge")
    aws.run(OPENING + 200)
    assert (host.state, host.type) == ("stopped", "g6e.xlarge")


def test_a_type_that_its_owner_chooses_during_a_try_stays(aws):
    host = before_a_shortage(aws)
    once_before(aws, "DescribeInstanceTypeOfferings", lambda: aws.ec2.resize(host, "g5.4xlarge"))
    aws.run(OPENING + 200)
    assert (types_set(aws), starts(aws, host), host.type) == ([], [OPENING + 5], "g5.4xlarge")


def test_its_own_type_comes_back_whatever_it_booted_as_meanwhile(aws, borrowing):
    aws.ec2.not_offered = {"g5.xlarge"}
    borrowing.become("stopped", now())
    aws.run(OPENING + 25)
    assert borrowing.type == "g5.xlarge"


@pytest.mark.parametrize(("state", "left_as"), [("stopped", "g5.xlarge"), ("running", "g5.2xlarge")])
def test_deleting_the_stack_returns_its_type_or_says_how_to(aws, borrowing, state, left_as):
    if state == "stopped":
        borrowing.become(state, now())
    assert delete_stack(aws)["Status"] == "SUCCESS"
    assert (borrowing.type, NEXT_TYPE in borrowing.tags) == (left_as, False)
    assert ("Value=g5.xlarge" in aws.slack.posts[-1].text) == (state == "running")


def test_a_tag_that_another_starter_removes_is_written_again(aws):
    host = before_a_shortage(aws)
    once_before(aws, "ModifyInstanceAttribute", lambda: host.tags.pop(NEXT_TYPE))
    aws.run(OPENING + 200)
    assert types_set(aws) == ["g5.2xlarge", "g5.xlarge"]


def test_its_owner_hears_once_if_something_removes_the_note_of_its_own_type(aws, borrowing):
    del borrowing.tags[NEXT_TYPE]
    aws.run(OPENING + 60)
    assert said(aws, borrowing.id).count(f"gpu-warden resize {borrowing.id} g5.xlarge") == 1


def test_its_own_type_comes_back_if_another_starter_sets_another_listed_one(aws):
    host = before_a_shortage(aws)

    def meddle(call):
        if call.operation == "StartInstances" and host.type == "g5.2xlarge":
            aws.ec2.resize(host, "g6e.xlarge")

    aws.calls.before.append(meddle)
    aws.run(OPENING + 200)
    assert (starts(aws, host), host.type) == ([OPENING], "g5.xlarge")
