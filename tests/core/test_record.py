from dataclasses import replace

import pytest

from gpu_warden.core.notice import Notice, Tone
from gpu_warden.core.record import Record
from gpu_warden.core.units import DAY
from tests.core.builders import at, blank_decision

WELL = blank_decision()
BLIND = WELL.with_finding("blind", "cannot be judged", "No metrics.")
EMPTY = Record(resource=WELL.resource, state=WELL.state)
NOTICES = tuple(Notice.of(finding, BLIND.now) for finding in BLIND.findings)
TOLD = replace(EMPTY, findings=NOTICES)


def test_a_finding_is_sent_once_and_again_only_after_it_has_cleared():
    assert EMPTY.after(BLIND).unsent == NOTICES
    assert TOLD.after(BLIND).unsent == ()
    assert TOLD.after(WELL).after(BLIND).unsent == NOTICES


def test_a_finding_waits_in_the_queue_only_for_as_long_as_it_is_open():
    assert EMPTY.after(BLIND).after(BLIND).unsent == NOTICES
    assert EMPTY.after(BLIND).after(WELL).unsent == ()


def test_a_look_that_could_not_judge_a_finding_does_not_clear_it():
    assert TOLD.after(WELL.keep_all_findings_open()) == TOLD
    assert TOLD.after(WELL.keep_finding_open("blind")) == TOLD
    assert TOLD.after(WELL.keep_finding_open("hung")) == EMPTY


@pytest.mark.parametrize(("days", "queued"), [(6.9, 1), (7, 0)])
def test_news_that_slack_never_took_is_dropped_after_a_week(days, queued):
    news = Notice(
        tone=Tone.NEWS, code="stopped", headline="was stopped", reason="It was idle.", at=WELL.now - days * DAY
    )
    assert len(replace(EMPTY, unsent=(news,)).after(WELL).unsent) == queued


@pytest.mark.parametrize(("until", "claimed"), [("10:00", False), ("10:15", True), ("Wed 10:00", False)])
def test_a_claim_counts_only_while_a_run_could_still_hold_it(until, claimed):
    assert replace(EMPTY, claimed_until=at(until)).claimed(at("10:00")) is claimed


@pytest.mark.parametrize(("until", "blank"), [("10:01", False), ("10:00", True)])
def test_a_record_is_kept_for_the_sake_of_its_snooze(until, blank):
    assert replace(EMPTY, snooze_until=at(until)).is_blank(WELL.state, at("10:00")) is blank
