"""A host trains until minute 0, so its metrics call it due at minute 50."""

import json

import pytest

from gpu_warden.aws.names import CHECK_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.resource import Resource
from gpu_warden.operations.doctor.checks import doctor
from gpu_warden.operations.status.overview import explain, status
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Inside, Load
from tests.stories import DISPOSABLE, HOURS, finish, minutes, once_before, pause, react, said, stops, told, warnings

NOBODY = {"input_seconds_ago": None, "busy": [], "connections": 0, "local_bytes": 0}


def checks(aws, host):
    return minutes(
        aws,
        [command.sent for command in aws.run_command.on(host, CHECK_DOCUMENT) if "gpuPercent" in command.parameters],
    )


def terminal_warnings(aws, host):
    deadlines = (command.parameters.get("deadline") for command in aws.run_command.on(host, CHECK_DOCUMENT))
    return [(int(deadline[0]) - aws.start.timestamp()) / 60 for deadline in deadlines if deadline]


def test_it_is_asked_before_the_warning_and_before_the_stop_and_its_terminals_are_warned(aws):
    host = aws.host(inside=Inside())
    aws.run(80)
    assert (checks(aws, host), warnings(aws, host), stops(aws, host)) == ([50, 60], [50], [60])
    assert terminal_warnings(aws, host) == [59]  # the wait may end a minute early
    assert "type in any of its terminals" in said(aws, host.id)


def test_an_event_asks_and_warns_as_a_sweep_does(aws):
    host = aws.host(busy_until=-100, inside=Inside())
    react(aws, host)
    assert (checks(aws, host), terminal_warnings(aws, host)) == ([0], [9])


def test_terminals_hear_of_no_warning_that_slack_refused(aws):
    host = aws.host(inside=Inside())
    aws.slack.status = 503
    aws.run(70)
    assert (terminal_warnings(aws, host), stops(aws, host)) == ([], [])


@pytest.mark.parametrize(
    ("role", "settings", "is_paused"),
    [
        ("dev", "host_check.enabled = false", False),
        ("watch", "", False),
        (None, "", False),
        ("dev", "", True),
        ("dev", "dry_run = true", False),
        ("dev", "max_actions_per_sweep = 0", False),
        ("dev", 'policy = [{ name = "trial", dry_run = true }]', False),
    ],
)
def test_nothing_runs_on_a_host_that_could_not_be_stopped_or_with_the_check_off(aws, role, settings, is_paused):
    aws.deploy(settings)
    pause(aws, is_paused)
    aws.host(role, busy_until=-100, inside=Inside())
    aws.run(20)
    assert aws.run_command.invocations == []


def test_status_and_explain_send_nothing_and_go_by_the_latest_answer(aws):
    host = aws.host(busy_until=-100, inside=Inside(busy=("a Jupyter cell is running",)))
    assert status(aws.as_a_person())[0].verdict == "due"
    assert aws.run_command.invocations == []
    aws.run(1)
    assert "a Jupyter cell is running" in explain(aws.as_a_person(), Resource(host.id)).decision.reason
    assert checks(aws, host) == [0]


def test_the_window_runs_from_the_last_keystroke_even_after_its_terminal_has_closed(aws):
    host = aws.host(inside=Inside(typed_at=aws.at(45)))
    aws.run(55)
    host.inside.typed_at = None
    aws.run(120)
    assert (warnings(aws, host), stops(aws, host)) == ([95], [105])


@pytest.mark.starts("2027-01-12T22:00Z")
def test_after_hours_a_keystroke_just_after_the_warning_still_ends_it(aws):
    host = aws.host(busy_until=-100, tags={HOURS: "daily 08:00-20:00"}, inside=Inside())
    aws.run(1)
    host.inside.typed_at = now()
    aws.run(40)
    assert (warnings(aws, host), stops(aws, host)) == ([0, 15], [25])


def test_a_busy_host_stays_up_is_reported_once_and_gets_a_whole_window_afterwards(aws):
    host = aws.host(inside=Inside(busy=("a Jupyter cell is running",)))
    aws.run(201)
    host.inside.busy = ()
    aws.run(280)
    assert told(aws, host.id, "a Jupyter cell is running") == [110]
    assert (warnings(aws, host), stops(aws, host)) == ([250], [260])


def test_a_connection_earns_one_hour_and_new_work_earns_another(aws):
    forgotten = aws.host(inside=Inside(connections=1))
    used = aws.host(inside=Inside(connections=3))
    used.work(TRAINING, aws.at(100))
    used.work(IDLE, aws.at(105))
    aws.run(240)
    assert (stops(aws, forgotten), stops(aws, used)) == ([120], [225])


def test_a_finished_host_is_kept_by_typing_after_its_marker_only(aws):
    left = aws.host("training", busy_until=-20, inside=Inside(typed_at=aws.at(-1)))
    stayed = aws.host("training", busy_until=-20, inside=Inside())
    finish(left)
    finish(stayed)
    aws.run(5)
    stayed.inside.typed_at = now()
    aws.run(45)
    assert (stops(aws, left), stops(aws, stayed)) == ([10], [35])


def test_a_hung_host_is_not_kept_by_its_own_gpu_use_but_is_by_a_lock(aws):
    aws.deploy('policy = [{ name = "all", stop_stuck_after = "1h" }]')
    hung = Load(gpu=100, memory_traffic=0)
    plain = aws.host(then=hung, inside=Inside(busy=("a GPU is at 100%",)))
    locked = aws.host(then=hung, inside=Inside(busy=("a GPU is at 100%",), locks=("an inhibitor lock",)))
    aws.run(80)
    assert (stops(aws, plain), stops(aws, locked)) == ([60], [])


@pytest.mark.parametrize("is_protected", [False, True])
def test_a_member_in_use_keeps_its_whole_job_up(aws, is_protected):
    job = {"gpu-warden:job": "a"}
    idle = aws.host(tags=job, inside=Inside())
    aws.host(tags=job, inside=Inside(busy=("a Jupyter cell is running",)), stop_protected=is_protected)
    aws.run(90)
    assert (warnings(aws, idle), stops(aws, idle)) == ([], [])


def test_a_host_outside_systems_manager_is_judged_by_its_metrics_and_doctor_says_what_it_lacks(aws):
    host = aws.host(inside=None, tags=DISPOSABLE)
    (fault,) = (finding for finding in doctor(aws.as_a_person(), test_message=False) if finding.headline == host.id)
    assert ("does not manage it" in fault.reason, "AmazonSSMManagedInstanceCore" in fault.reason) == (True, True)
    assert (fault.advice, fault.is_note) == ("", True)  # its owner chose `erase`
    aws.run(80)
    assert stops(aws, host) == [65]
    assert "its local NVMe disk" in said(aws, host.id)
    assert "terminals" not in said(aws, host.id)


@pytest.mark.parametrize(
    "inside",
    [
        Inside(hangs=True),
        Inside(ping="ConnectionLost"),
        Inside(unseen=("terminals: no answer in 20 seconds",)),
        *(Inside(prints=text) for text in ("", "python3: not found", "[]", "{}", "[" * 3000)),
        *(
            Inside(prints=json.dumps(NOBODY | odd))
            for odd in ({"busy": "no"}, {"local_bytes": -1}, {"connections": True}, {"input_seconds_ago": float("nan")})
        ),
    ],
    ids=lambda inside: str(inside.prints)[:60],
)
def test_a_silent_host_is_held_for_half_an_hour_and_reported_and_delays_no_other(aws, inside):
    silent = aws.host(inside=inside, tags=DISPOSABLE)
    other = aws.host(inside=Inside())
    aws.run(100)
    assert (stops(aws, other), stops(aws, silent)) == ([60], [95])
    assert told(aws, silent.id, "does not answer the host check") == [80]


def test_a_host_that_falls_silent_after_its_warning_needs_a_new_one_and_fails_doctor_until_it_answers(aws):
    host = aws.host(tags=DISPOSABLE)
    aws.run(55)
    host.inside.prints = "----------ERROR-------\nsh: python3: not found"
    aws.run(95)
    (fault,) = (finding for finding in doctor(aws.as_a_person(), test_message=False) if finding.headline == host.id)
    assert ("python3: not found" in fault.reason, "python3 is 3.7" in fault.advice) == (True, True)
    aws.run(110)
    assert (warnings(aws, host), stops(aws, host)) == ([50, 90], [105])


def test_a_host_that_is_busy_with_breaks_is_reported_too(aws):
    host = aws.host(inside=Inside())
    for minute in range(5, 200, 5):
        host.inside.busy = ("a GPU is at 40%",) if minute % 30 else ()
        aws.run(minute)
    assert (told(aws, host.id), stops(aws, host)) == ([110], [])


def test_a_connection_that_comes_and_goes_earns_only_one_hour(aws):
    host = aws.host(inside=Inside())
    for minute in range(5, 200, 5):
        host.inside.connections = int(minute % 20 != 0)
        aws.run(minute)
    assert stops(aws, host) == [120]


def test_silence_at_the_deadline_stops_nothing(aws):
    host = aws.host(inside=Inside())
    aws.run(55)
    host.inside.hangs = True
    aws.run(70)
    host.inside = Inside(typed_at=now())
    aws.run(100)
    assert stops(aws, host) == []


@pytest.mark.parametrize("operation", ["DescribeInstanceInformation", "SendCommand", "ListCommandInvocations"])
def test_a_refusal_by_systems_manager_counts_as_silence(aws, operation):
    host = aws.host(tags=DISPOSABLE)
    aws.calls.refuse(operation, "AccessDeniedException")
    aws.run(100)
    assert stops(aws, host) == [95]


def test_a_long_or_hostile_answer_is_read_whole_and_stays_text(aws):
    reason = "<!channel> \x1b[2J<https://example.com|click>\n" + "x" * 5000
    host = aws.host(inside=Inside(busy=(reason,)))
    aws.run(120)
    (post,) = aws.slack.about(host.id)
    assert "<!channel>  [2J" in post.text
    assert len(post.text) < 1000
    marked_up = [
        block["text"]["text"] for block in post.body["blocks"] if block.get("text", {}).get("type") == "mrkdwn"
    ]
    assert "channel" not in repr([post.body["text"], marked_up])


def test_200_hosts_are_checked_in_one_sweep_though_one_stops_and_one_hangs(aws):
    *hosts, hanging, leaving = (aws.host(busy_until=-100, inside=Inside()) for _ in range(202))
    hanging.inside.hangs = True
    once_before(aws, "SendCommand", lambda: leaving.become("stopped", now()))
    aws.invoke("sweep")
    assert all(checks(aws, host) and warnings(aws, host) and terminal_warnings(aws, host) for host in hosts)
    assert (warnings(aws, hanging), warnings(aws, leaving), aws.metrics["OutOfTime"]) == ([], [], 0)
    assert aws.calls.count("SendCommand") < 25


def test_a_host_that_answers_in_part_is_not_told_to_check_its_agent(aws):
    partly = aws.host(inside=Inside(unseen=("a Jupyter server needs a password",)))
    silent = aws.host(inside=Inside(hangs=True), tags=DISPOSABLE)
    aws.run(85)
    assert ["SSM Agent" in said(aws, host.id) for host in (partly, silent)] == [False, True]
    assert "needs a token" in said(aws, partly.id)
