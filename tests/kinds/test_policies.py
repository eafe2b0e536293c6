"""Named policies, through the real handlers."""

import pytest

from gpu_warden.core.units import DAY
from tests.stories import HOURS, finish, said, starts, stops, terminations, warnings

VISION = {"team": "vision"}
CLOSING = {HOURS: "daily 08:00-10:30"}
NEVER = {"gpu-warden:idle-after": "never"}


def vision(lines, above=""):
    return f'{above}\n[[policy]]\nname = "vision"\nmatch = {{ team = "vision" }}\n{lines}'


def test_terminate_false_only_stops_and_its_messages_say_so(aws):
    aws.deploy(vision("terminate = false"))
    finished = aws.host("training", tags=VISION, termination_protected=True)
    abandoned = aws.host("training", tags=VISION)
    spot = aws.host("training", tags=VISION, spot="one-time")
    finish(finished)
    finish(spot)
    aws.run(40)
    aws.schedules["sweep"] = 360
    aws.run(7 * 1440)
    assert (stops(aws, finished), stops(aws, abandoned), stops(aws, spot)) == ([10], [30], [])
    assert aws.calls.count("CreateSnapshots") + aws.calls.count("TerminateInstances") == 0
    assert "terminated" not in said(aws, finished.id) + said(aws, abandoned.id)


def test_terminate_false_calls_off_a_pending_termination(aws):
    host = aws.host("training", tags=VISION)
    aws.run(35)
    aws.deploy(vision("terminate = false"))
    aws.schedules["sweep"] = 360
    aws.run(7 * 1440)
    assert (stops(aws, host), terminations(aws, host)) == ([30], [])
    assert 'The policy "vision" forbids termination' in said(aws, host.id)


def test_a_warning_that_promised_only_a_stop_licenses_no_termination(aws):
    aws.deploy(vision("terminate = false"))
    host = aws.host("training", tags=VISION)
    finish(host)
    aws.run(7)
    del host.tags["team"]
    aws.run(25)
    assert (warnings(aws, host), stops(aws, host)) == ([0, 10], [20])


def test_a_policy_on_a_dry_run_holds_its_own_hosts_and_their_jobs_and_no_others(aws):
    aws.deploy(vision("dry_run = true"))
    job = {"gpu-warden:job": "fit"}
    held, peer, other = aws.host(tags=VISION | job), aws.host(tags=job), aws.host()
    aws.run(90)
    assert (stops(aws, held), stops(aws, peer), stops(aws, other)) == ([], [], [60])
    assert 'the policy "vision" is on a dry run' in said(aws, held.id)


def test_a_policy_on_a_dry_run_deletes_no_snapshot(aws):
    finish(aws.host("training", tags=VISION))
    aws.run(60)
    aws.deploy(vision("dry_run = true"))
    aws.schedules["sweep"] = 720
    aws.run(20 * 1440)
    assert (aws.calls.count("TerminateInstances"), aws.calls.count("DeleteSnapshot")) == (1, 0)
    aws.deploy("")
    aws.run(21 * 1440)
    assert aws.calls.count("DeleteSnapshot") == 2


def test_no_start_on_a_holiday(aws):
    aws.deploy(vision('hours = "Mon-Fri 08:00-20:00"', above="holidays = [2027-01-13]"))
    host = aws.host(tags=VISION)
    aws.run(65)
    aws.schedules["sweep"] = 60
    aws.run(47 * 60)
    assert starts(aws, host) == [46 * 60]


@pytest.mark.parametrize(("tags", "calls"), [({}, 0), (CLOSING, 1), (CLOSING | NEVER, 0)])
def test_only_its_own_hours_close_a_notebook_and_never_wins(aws, tags, calls):
    aws.deploy(vision('hours = "daily 08:00-10:30"'))
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", VISION | {"gpu-warden": "dev"} | tags, aws.start - DAY / 24)
    aws.schedules = {"endpoints": 5}
    aws.run(45)
    assert aws.calls.count("StopNotebookInstance") == calls


@pytest.mark.parametrize(("tags", "running"), [({}, 3), (CLOSING, 0), (CLOSING | NEVER, 3)])
def test_only_its_own_hours_close_an_endpoint_and_never_wins(aws, tags, running):
    aws.deploy(vision('hours = "daily 08:00-10:30"'))
    endpoint = aws.endpoint(tags=VISION | {"gpu-warden:capacity": "3-6", "gpu-warden:after-hours": "closed"} | tags)
    aws.schedules = {"endpoints": 5}
    aws.run(60)
    assert endpoint.parts[0].running == running


@pytest.mark.parametrize("where", ["", '[[policy]]\nname = "all"\n'])
def test_a_holiday_closes_neither_a_notebook_nor_an_endpoint(aws, where):
    aws.deploy(where + 'holidays = ["2027-01-13"]')
    always = {HOURS: "daily 00:00-24:00"}
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", {"gpu-warden": "dev"} | always, aws.start - DAY)
    endpoint = aws.endpoint(tags=always | {"gpu-warden:after-hours": "closed"})
    aws.schedules = {"endpoints": 5}
    aws.wait(13 * 60 + 30)  # half an hour before the holiday
    aws.run(15 * 60)
    assert aws.calls.count("StopNotebookInstance") == 0
    assert endpoint.parts[0].running == 2


@pytest.mark.parametrize(("tags", "calls", "running"), [({}, 0, 3), ({"gpu-warden:idle-after": "2h"}, 1, 0)])
def test_a_policys_never_beats_an_hours_tag_but_not_an_idle_after_tag(aws, tags, calls, running):
    aws.deploy(vision('idle_after = "never"'))
    tags = VISION | CLOSING | tags
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", {"gpu-warden": "dev"} | tags, aws.start - DAY / 24)
    endpoint = aws.endpoint(tags={"gpu-warden:capacity": "3-6", "gpu-warden:after-hours": "closed"} | tags)
    aws.schedules = {"endpoints": 5}
    aws.run(60)
    assert aws.calls.count("StopNotebookInstance") == calls
    assert endpoint.parts[0].running == running
