"""A kind that acts needs its folder and one line in the registry."""

from importlib import import_module
from pathlib import Path

import pytest

from gpu_warden import kinds
from gpu_warden.clock import now
from gpu_warden.core.units import HOUR
from gpu_warden.core.verdict import Verdict
from gpu_warden.operations.control.pause import pause
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.operations.savings import savings_between
from gpu_warden.operations.shared.find import find
from gpu_warden.operations.status.overview import explain, status

LAMP = "lamp/desk"


@pytest.fixture(params=["sweep", "endpoints"])
def lit(request, aws, monkeypatch):
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(Path(__file__).parent)])
    monkeypatch.setitem(kinds.FOLDERS, "lamp", request.param)
    aws.schedules = {request.param: 5}
    lamps = {LAMP: aws.start}
    monkeypatch.setattr(import_module("gpu_warden.kinds.lamp.kind"), "LIT", lamps)
    return lamps


def test_it_is_warned_stopped_explained_and_credited(aws, lit):
    aws.run(25)
    assert [decision.verdict for decision in status(aws.as_a_person())] == [Verdict.WARNED]
    aws.run(60)
    assert not lit
    assert explain(aws.as_a_person(), find(aws.as_a_person(), "desk")).decision.verdict is Verdict.STOPPED
    assert savings_between(aws.deployment, aws.start, now()).gross == pytest.approx(3)


def test_it_can_be_snoozed(aws, lit):
    aws.run(25)
    snooze(aws.deployment, find(aws.as_a_person(), "desk"), now() + HOUR, by="A test")
    aws.run(20)
    assert lit


def test_it_can_be_paused(aws, lit):
    pause(aws.deployment, only=["lamps"], until=None, by="A test")
    aws.run(45)
    assert lit
