import pytest

from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action
from gpu_warden.core.stopping.dry_run import apply_dry_run
from gpu_warden.core.verdict import Verdict
from tests.core.builders import blank_decision

WATCHED = {"tags": {"gpu-warden": "watch"}}
DRY_RUN = {"settings": "dry_run = true"}
PAUSED = {"control": Control(paused=True)}
UNDOING = {Action.RELEASE, Action.PUT_BACK, Action.RESIZE}  # the rules hold back a resize that was asked for
EXPIRING = [Action.DELETE_COPY, Action.DELETE_SNAPSHOT]
NO_ACTIONS = {"settings": "max_actions_per_sweep = 0"}


def attempt(action, **options):
    return apply_dry_run(blank_decision(**options).do(action, Verdict.DUE, "It is idle."))


@pytest.mark.parametrize("mode", [DRY_RUN, PAUSED])
def test_nothing_goes_ahead_but_undoing_our_own_changes(mode):
    assert {attempt(action, **mode).action for action in Action} == {Action.KEEP, *UNDOING}


def test_watching_also_lets_our_own_expired_copies_be_deleted():
    assert {attempt(action, **WATCHED).action for action in Action} == {Action.KEEP, *UNDOING, *EXPIRING}


@pytest.mark.parametrize("action", EXPIRING)
def test_a_deletion_waits_in_silence(action):
    assert attempt(action, **DRY_RUN).findings == ()


def test_only_stops_and_terminations_are_capped():
    assert {action for action in Action if action.is_capped} == {Action.STOP, Action.TERMINATE}


def test_no_action_is_an_alias_of_another():
    assert list(Action.__members__) == [action.name for action in Action]


def test_an_ordinary_run_changes_no_action():
    assert [attempt(action).action for action in Action] == list(Action)


def test_a_cap_of_zero_holds_back_all_that_leads_to_a_stop_and_nothing_else():
    allowed = {attempt(action, **NO_ACTIONS).action for action in Action}
    assert allowed == {Action.KEEP, Action.START, Action.SCALE, *UNDOING, *EXPIRING}


@pytest.mark.parametrize(("mode", "why"), [(WATCHED, "its role is watch"), (DRY_RUN, "this is a dry run")])
def test_a_warning_becomes_a_finding_that_says_why(mode, why):
    decision = blank_decision(**mode).because("It is idle.").warn("stops", "")
    decision = apply_dry_run(decision)
    assert decision.warning is None
    assert [finding.reason for finding in decision.findings] == [f"It is idle. It would be stopped, but {why}."]


def test_a_pause_neither_opens_nor_clears_a_finding():
    decision = attempt(Action.STOP, **PAUSED)
    assert (decision.findings, decision.kept_open) == ((), None)
