import json
import shlex
from dataclasses import replace

import pytest

from gpu_warden.kinds.workload.model.recipes import KEDA, PATCHED
from gpu_warden.kinds.workload.model.switch import Note, Switch, parse_note
from gpu_warden.kinds.workload.parking.rules.waking import why_reverted
from tests.kinds.workload.rules.clusters import NOON

DEPLOYMENT = Switch(recipe=PATCHED[0], api_version="apps/v1", namespace="ml", name="chat")


def test_the_first_releases_note_is_read_whole():
    text = '{"of":"ml/chat","at":"2027-01-12T10:10:00Z","was":3,"for_hours":true,"tags":{"team":"vision"}}'
    assert parse_note(text, of="ml/chat").model_dump_json(exclude_defaults=True) == text


@pytest.mark.parametrize("was", [None, False, True, 1, "1", "true"])
def test_a_note_keeps_the_type_of_the_earlier_value(was):
    text = DEPLOYMENT.park_patch(Note(of="ml/chat", at=NOON, was=was))["metadata"]["annotations"]["gpu-warden/parked"]
    assert repr(parse_note(text, of="ml/chat").was) == repr(was)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "3",
        "{}",
        '{"of":"ml/chat","at":"2027-01-12T10:10:00","was":1}',
        '{"of":"ml/chat","at":"0001-01-01T00:00:00+05:00","was":1}',
        "[" * 9000,
    ],
)
def test_an_unreadable_note_counts_as_none(text):
    assert parse_note(text, of="ml/chat") is None


def test_an_earlier_value_stays_text_in_the_command():
    *_, patch, _, _ = shlex.split(replace(DEPLOYMENT, recipe=KEDA).wake_command("2'; reboot", NOON, context="arn"))
    assert json.loads(patch)[-1]["value"] == "2'; reboot"


@pytest.mark.parametrize(
    ("set_by", "quick_in_a_row", "is_revert"),
    [
        ("argocd-controller", 0, True),
        ("helm-controller", 0, True),
        ("some-operator", 1, True),
        ("some-operator", 0, False),
        ("kubectl", 2, False),
        ("Lens", 1, False),
        ("kube-controller-manager", 1, False),
        ("", 2, False),
        ("", 3, True),
    ],
)
def test_a_program_is_told_from_a_person(set_by, quick_in_a_row, is_revert):
    assert bool(why_reverted(replace(DEPLOYMENT, set_by=set_by), quick_in_a_row)) == is_revert
