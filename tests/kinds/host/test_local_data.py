"""A host trains until minute 0, so its metrics call it due at minute 50. A copy takes 20 minutes."""

import json

import pytest

from gpu_warden.aws.names import SAVE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.resource import Resource
from gpu_warden.on_host.names import Fault
from gpu_warden.operations.status.overview import explain
from gpu_warden.simulator.services.hosts.machine import IDLE, Inside, Load
from tests.stories import (
    DISPOSABLE,
    events,
    finish,
    minutes,
    once_before,
    pause,
    said,
    stops,
    terminations,
    told,
    warnings,
)

ERASE = 'host_check.local_data = "erase"'
HOLD = 'host_check.local_data = "hold"'
DATA = 40_000_000_000


def saves(aws, host):
    return minutes(aws, [command.sent for command in aws.run_command.on(host, SAVE_DOCUMENT)])


@pytest.fixture
def saved(aws):
    return aws.host(inside=Inside(local_bytes=DATA))


def test_a_warning_says_what_is_really_at_stake(aws):
    aws.deploy(ERASE)
    full = aws.host(inside=Inside(local_bytes=3_100_000_000_000))
    empty = aws.host(inside=Inside())
    without = aws.host("dev", "p3.2xlarge")
    aws.run(65)
    assert "3.1 TB on local NVMe will be erased" in said(aws, full.id)
    assert ("erase" in said(aws, empty.id), "NVMe" in said(aws, without.id)) == (False, False)
    assert [stops(aws, host) for host in (full, empty, without)] == [[60]] * 3


def test_data_that_appears_after_a_warning_of_none_needs_a_new_warning(aws):
    aws.deploy(ERASE)
    host = aws.host(inside=Inside())
    aws.run(55)
    host.inside.local_bytes = 5_000
    aws.run(80)
    assert (told(aws, host.id, "5 kB on local NVMe will be erased"), stops(aws, host)) == ([60], [70])


@pytest.mark.parametrize(
    ("at_warning", "at_stop", "stopped"), [(5_000, DATA, 70), (5_000, 50_000, 60), (DATA, DATA + 2 * 10**9, 60)]
)
def test_so_does_data_that_has_grown_by_much(aws, at_warning, at_stop, stopped):
    aws.deploy(ERASE)
    host = aws.host(inside=Inside(local_bytes=at_warning))
    aws.run(55)
    host.inside.local_bytes = at_stop
    aws.run(80)
    assert stops(aws, host) == [stopped]


def test_hold_gives_one_finding_and_ends_when_the_disk_is_empty(aws):
    aws.deploy(f'{ERASE}\npolicy = [{{ name = "careful", match = {{ team = "a" }}, local_data = " Hold" }}]')
    held = aws.host(tags={"team": "a"}, inside=Inside(local_bytes=DATA))
    other = aws.host(inside=Inside(local_bytes=DATA))
    aws.run(200)
    assert (told(aws, held.id), "holds 40 GB" in said(aws, held.id), stops(aws, other)) == ([50], True, [60])
    held.inside.local_bytes = 0
    aws.run(220)
    assert stops(aws, held) == [210]


@pytest.mark.parametrize("settings", [HOLD, ""])
@pytest.mark.parametrize(
    "inside",
    [
        None,
        Inside(hangs=True),
        Inside(prints=json.dumps({"input_seconds_ago": None, "busy": [], "connections": 0, "local_bytes": None})),
    ],
    ids=["outside Systems Manager", "silent", "cannot see its disk"],
)
def test_a_disk_that_must_be_kept_and_cannot_be_seen_holds_the_stop_unless_the_type_has_none(aws, settings, inside):
    aws.deploy(settings)
    unseen = aws.host(inside=inside)
    without = aws.host("dev", "p3.2xlarge", inside=inside)
    aws.run(130)
    assert (stops(aws, unseen), len(told(aws, unseen.id)), len(stops(aws, without))) == ([], 1, 1)


def test_it_is_copied_then_warned_then_seen_idle_again_and_the_stop_says_how_to_get_it_back(aws, saved):
    aws.run(100)
    assert (saves(aws, saved), warnings(aws, saved), stops(aws, saved)) == ([50], [75], [85])
    assert "40 GB on local NVMe has been copied" in said(aws, saved.id)
    assert told(aws, saved.id, "comes back at the next start") == [85]


@pytest.mark.parametrize(("caches", "is_copied"), [(38, True), (40, False)])
def test_the_stop_says_that_caches_were_erased(aws, saved, caches, is_copied):
    saved.inside.cache_bytes = caches * 10**9
    aws.run(100)
    stopped = aws.slack.about(saved.id)[-1].text
    assert f"{caches} GB of caches on its local disk was erased" in stopped
    assert ("comes back" in stopped) == is_copied


def test_a_copy_of_hours_is_not_work_and_needs_only_one_warning(aws, saved):
    saved.inside.save_minutes = 245
    aws.run(330)
    assert (saves(aws, saved), warnings(aws, saved), stops(aws, saved)) == ([50], [300], [310])


def test_an_empty_disk_is_not_copied(aws, saved):
    saved.inside.local_bytes = 0
    aws.run(70)
    assert (saves(aws, saved), stops(aws, saved), "comes back" in said(aws, saved.id)) == ([], [60], False)


def test_work_that_began_behind_our_upload_is_seen_before_the_stop(aws, saved):
    saved.inside.save_minutes = 24
    aws.deploy('warn_before = "2m"')
    saved.work(Load(cores=1), aws.at(65))
    aws.run(150)
    assert (len(saves(aws, saved)), stops(aws, saved)) == (1, [])


def test_a_copy_is_used_again_if_its_owner_came_back_and_changed_nothing(aws, saved):
    aws.run(60)
    saved.inside.typed_at = now()
    aws.run(130)
    assert (saves(aws, saved), stops(aws, saved)) == ([50], [120])


def test_it_is_copied_again_if_its_owner_changed_a_file(aws, saved):
    aws.run(80)
    saved.inside.typed_at = now()
    saved.inside.local_edits += 1
    aws.run(180)
    assert (saves(aws, saved), stops(aws, saved)) == ([50, 130], [165])


def test_a_file_that_changes_by_itself_after_the_copy_holds_the_stop(aws, saved):
    aws.run(80)
    saved.inside.local_edits += 1
    aws.run(180)
    assert told(aws, saved.id, "its files changed after the copy") == [85]
    assert (saves(aws, saved), stops(aws, saved)) == ([50, 135], [170])


def test_an_old_copy_is_verified_again(aws, saved):
    aws.run(80)
    aws.wait(3 * 1440)
    aws.run(3 * 1440 + 40)
    assert (saves(aws, saved), stops(aws, saved)) == ([50, 3 * 1440], [3 * 1440 + 15])


def test_the_copy_of_files_that_were_deleted_since_is_replaced(aws, saved):
    aws.run(80)
    saved.inside.erase()
    saved.inside.typed_at = now()
    aws.run(180)
    saved.become("running", now())
    aws.run(220)
    assert len(stops(aws, saved)) == 1
    assert saved.inside.local_bytes == 0


def test_a_failed_save_holds_the_stop_says_why_once_and_is_tried_less_and_less_often(aws, saved):
    saved.inside.save_error = "S3 answered AccessDenied"
    aws.run(320)
    assert (saves(aws, saved), stops(aws, saved)) == ([50, 135, 280], [])
    assert told(aws, saved.id) == told(aws, saved.id, "AccessDenied") == [75]


@pytest.mark.parametrize("address", ["", "s3://saved/a; rm -rf ~", "s3://saved/i-0123456789abcdef0/another.tar"])
def test_a_save_whose_answer_cannot_be_trusted_has_failed(aws, saved, address):
    answer = json.dumps({"ended": 1_799_752_000, "address": address, "fingerprint": saved.inside.fingerprint})
    aws.run(49)
    aws.calls.before.append(
        lambda call: setattr(
            saved.inside, "prints", answer if call.request.get("DocumentName") == SAVE_DOCUMENT else None
        )
    )
    aws.run(120)
    assert (stops(aws, saved), "could not be saved" in said(aws, saved.id)) == ([], True)
    assert "rm -rf" not in said(aws, saved.id)


def test_a_save_that_never_ends_is_reported(aws, saved):
    saved.inside.save_minutes = 9999
    aws.schedules["sweep"] = 30
    aws.run(61)
    saved.uploads.clear()  # it hangs, and sends nothing
    aws.run(15 * 60)
    assert (stops(aws, saved), len(told(aws, saved.id, "never ended"))) == ([], 1)


@pytest.mark.parametrize("writes", range(1, 5))
def test_a_crash_around_the_save_loses_nothing(aws, saved, writes):
    aws.run(49)
    aws.calls.crash_after_writes = writes
    aws.run(140)  # a copy whose command was forgotten counts as work
    assert (len(stops(aws, saved)), "comes back" in said(aws, saved.id)) == (1, True)


def test_a_host_that_opts_out_at_the_last_moment_is_not_copied(aws, saved):
    aws.run(49)
    once_before(aws, "ListCommandInvocations", lambda: saved.tags.pop("gpu-warden"))
    aws.run(60)
    assert saves(aws, saved) == []


def test_a_job_waits_for_its_slowest_copy_and_stops_together(aws):
    job = {"gpu-warden:job": "a"}
    hosts = [aws.host(tags=job, inside=Inside(local_bytes=size, save_minutes=63)) for size in (DATA, 0)]
    aws.run(140)
    assert [(warnings(aws, host), stops(aws, host)) for host in hosts] == [([115], [125])] * 2


@pytest.mark.parametrize("spot", ["", "one-time"])
def test_a_finished_host_is_copied_after_its_own_upload_and_before_its_termination(aws, spot):
    host = aws.host("training", then=Load(network=90), spot=spot, inside=Inside(local_bytes=DATA))
    host.work(IDLE, aws.at(20))
    finish(host)
    aws.run(110)
    assert (saves(aws, host), len(terminations(aws, host))) == ([30], 1)
    assert "comes back with `restore`" in aws.slack.about(host.id)[-1].text


@pytest.mark.parametrize("change", ["emptied", "erase"])
def test_no_host_is_stopped_while_our_upload_hides_its_work(aws, saved, change):
    saved.inside.save_minutes = 60
    aws.run(60)
    saved.work(Load(cores=1.5), now())
    if change == "emptied":
        saved.inside.local_bytes = 0
    else:
        aws.deploy(ERASE)
    aws.run(200)
    assert stops(aws, saved) == []


@pytest.mark.parametrize("is_paused", [False, True])
def test_work_that_began_and_ended_behind_our_upload_gets_its_window(aws, saved, is_paused):
    saved.inside.save_minutes = 60
    saved.work(Load(cores=1.5), aws.at(80))
    saved.work(IDLE, aws.at(100))
    aws.run(98)
    pause(aws, is_paused)
    aws.run(122)
    pause(aws, False)
    aws.run(170)
    assert (saves(aws, saved), stops(aws, saved)) == ([50], [160])


def test_our_upload_makes_no_host_stuck(aws, saved):
    aws.deploy('policy = [{ name = "all", stop_stuck_after = "2h" }]')
    saved.inside.save_minutes = 245
    aws.run(280)
    saved.inside.busy = ("a Jupyter cell is running",)
    aws.run(330)
    assert (told(aws, saved.id), stops(aws, saved)) == ([], [])


def test_a_warning_that_spoke_of_a_copy_ends_with_that_copy(aws, saved):
    aws.run(80)
    saved.inside.local_edits += 1
    aws.deploy(ERASE)
    aws.run(100)
    assert (told(aws, saved.id, "will be erased"), told(aws, saved.id, "local disk was erased")) == ([80], [90])


def test_a_disk_that_cannot_be_compared_is_not_copied(aws, saved):
    saved.inside.has_too_many_files = True
    aws.run(300)
    assert (saves(aws, saved), told(aws, saved.id, "too many files"), stops(aws, saved)) == ([], [50], [])


@pytest.mark.parametrize("load", [Load(cores=1), Load(network=9)])
def test_a_finished_host_that_stays_too_busy_to_be_copied_is_reported(aws, load):
    host = aws.host("training", then=load, inside=Inside(local_bytes=DATA))
    finish(host)
    aws.run(120)
    assert (told(aws, host.id), saves(aws, host)) == ([70], [])


def test_explain_has_the_copys_address(aws, saved):
    aws.run(100)
    history = explain(aws.as_a_person(), Resource(saved.id)).history
    assert [entry.event for entry in history if saved.inside.copies[0].address in entry.reason] == ["copied"]


@pytest.mark.parametrize(("settings", "inside"), [("", None), ("host_check.enabled = false", Inside())])
def test_a_host_that_cannot_be_asked_is_one_finding_with_its_price_and_both_ways_out(aws, settings, inside):
    aws.deploy(settings)
    unknown = aws.host(inside=inside)
    disposable = aws.host(inside=inside, tags=DISPOSABLE)
    aws.run(300)
    (finding,) = aws.slack.about(unknown.id)
    assert "$1.01/h" in finding.text
    assert "gpu-warden:local-disk = erase" in finding.text
    assert ("host_check.enabled = true" if settings else "AmazonSSMManagedInstanceCore") in finding.text
    assert stops(aws, unknown) == []
    assert stops(aws, disposable) == [65]


def test_a_watched_host_that_could_not_be_asked_would_save_nothing(aws):
    outside = aws.host("watch", inside=None)
    managed = aws.host("watch")
    aws.run(90)
    assert "would-stop" not in events(aws, outside.id)
    assert "would-stop" in events(aws, managed.id)


@pytest.mark.parametrize(
    ("instance_type", "gigabytes", "has_endpoint", "settings", "is_copied"),
    [
        ("g5.xlarge", 950, True, "", True),  # $23.91, against $24.14 for a day
        ("g5.xlarge", 970, True, "", False),
        ("g5.xlarge", 340, False, "", True),  # $23.86, of which $15.30 for the NAT gateway
        ("g5.xlarge", 350, False, "", False),
        ("p5.48xlarge", 7000, False, "", True),
        ("p5e.48xlarge", 1000, True, "", True),  # its price is unknown, but eight GPUs cost at least $38 a day
        ("p5e.48xlarge", 2000, True, "", False),
        ("g5.xlarge", 2000, True, "host_check.save_limit_gb = 2000", True),
        ("p5.48xlarge", 11, True, "host_check.save_limit_gb = 10", False),
    ],
)
def test_a_copy_may_cost_a_day_of_its_host(aws, instance_type, gigabytes, has_endpoint, settings, is_copied):
    aws.deploy(settings)
    aws.ec2.has_s3_endpoint = has_endpoint
    caches = 500 * 10**9
    host = aws.host("dev", instance_type, inside=Inside(local_bytes=gigabytes * 10**9 + caches, cache_bytes=caches))
    aws.run(100)
    assert len(saves(aws, host)) == len(stops(aws, host)) == is_copied
    assert len(told(aws, host.id, "is left running")) == (not is_copied)
    assert ("gateway endpoint" in said(aws, host.id)) == (not is_copied and not has_endpoint)


def test_tries_that_keep_failing_through_a_nat_gateway_add_a_tenth_at_most_to_the_hosts_price(aws):
    aws.ec2.has_s3_endpoint = False
    host = aws.host(inside=Inside(local_bytes=220 * 10**9, save_error="it changed", error_code=Fault.FILES_CHANGED))
    aws.run(120)
    aws.schedules["sweep"] = 30
    aws.run(5 * 1440)
    first, second, third = saves(aws, host)
    assert second - first < 120  # once is no pattern
    assert (third - second) / 60 * 1.006 == pytest.approx(10 * 220 * 0.0453, abs=1)
    assert "End the program that writes there" in said(aws, host.id)
