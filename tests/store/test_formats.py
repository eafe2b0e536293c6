"""The .jsonl files are tables as releases wrote them. Never regenerate one: every later release must open it."""

import json
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import get_args, get_origin

import pytest

from gpu_warden.core.notice import Notice
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.own_stop import OwnStop
from gpu_warden.core.units import DAY
from gpu_warden.kinds import all_kinds, all_reviews
from gpu_warden.kinds.host.model.state import Stop, StopCause
from gpu_warden.kinds.host.stored import StoredHost
from gpu_warden.kinds.snapshot.kind import SnapshotKind
from gpu_warden.kinds.snapshot.rules import SnapshotState
from gpu_warden.kinds.workload.costs import holdings
from gpu_warden.kinds.workload.model.state import Park
from gpu_warden.simulator.account import TABLE
from gpu_warden.store import actions, bills, habits, history, uptimes, usage
from gpu_warden.store.checkpoints import read_checkpoint
from gpu_warden.store.control import read_control, write_control
from gpu_warden.store.format import Codec, Stored, StoredControl, StoredNotice, StoredRecord, StoredScheduledStop
from gpu_warden.store.table import Conflict
from tests.stories import stops, store

KINDS_IN = {
    "format-1.jsonl": {"host", "endpoint", "notebook", "job", "task", "pods"},
    "format-1-blueprint.jsonl": {"host"},  # with the settings that bear on security
    "format-1-policies.jsonl": {"host"},  # with pauses, would-be stops, stuck hosts and the cost of findings
    "format-1-host-check.jsonl": {"host"},  # with what hosts answered, their copies, and an interruption
    "format-1-usage.jsonl": {"host", "notebook"},  # with stops that are not yet seen, the usage record, and a bill
    "format-1-kubernetes.jsonl": {"workload", "cluster", "task"},  # with holdings, and the tries of pods
    "format-1-parking.jsonl": {"workload", "cluster"},  # warned, parked, refused, woken and reverted
    "format-1-mornings.jsonl": {"workload"},  # with labels first seen, unused mornings, and a superseded try
    "format-1-copies.jsonl": {"host", "notebook"},  # copies that wait or came back, and a reverted stop
    "format-1-snapshots.jsonl": {"host"},  # edited to have the later fields of a termination
    "format-1-last-boot.jsonl": {"host"},  # edited to have the boot that expires, and UEFI variables
    "format-1-codes.jsonl": {"host", "workload", "cluster"},  # edited to have the codes of causes
    "format-1-off-switch.jsonl": {"endpoint"},  # warned, deleted, refused, on its way back, and resting at zero
    "format-1-trials.jsonl": {"task"},  # written by hand: a tuning job's trial that never started
    "format-1-types.jsonl": {"host"},  # spare cards, a start that a click asked for, and a run on a fallback type
    "format-1-groups.jsonl": {"group"},  # warned, at zero, asked for, and refused
    "format-1-habits.jsonl": set(),  # when a host used to be on
    "format-1-expiry.jsonl": set(),  # a snapshot that is about to be deleted
    "format-1-rates.jsonl": set(),  # edited to have usage by the hour, and prices that are still to come
    "format-1-reviews.jsonl": set(),  # open findings about the budget, and about what requests cost
    "format-1-rare.jsonl": {"host", "notebook", "task", "workload"},  # edited to have the fields that no story reached
}
OTHER_CODECS = {
    "uptime": uptimes.CODEC,
    "usage": usage.PAGE,
    "day": usage.DAY,
    "bill": bills.CODEC,
    "break": uptimes.BREAK,
    "habit": habits.CODEC,
    "holdings": holdings.PAGE,
    "cap": actions.CODEC,
    "snapshot": Codec(Record[SnapshotState], StoredRecord[SnapshotKind.stored]),
    **{review.name: Codec(Record[type(review.blank)], StoredRecord[review.stored]) for review in all_reviews()},
}


def items_in(dump):
    return [json.loads(line) for line in Path(__file__).with_name(dump).read_text().splitlines()]


def holds(new, old):
    """Whether everything that was stored is still there. Later releases may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("dump", KINDS_IN)
def test_format_1_opens_whole(aws, dump):
    items = items_in(dump)
    deployment, table = aws.deployment, aws.session.client("dynamodb")
    for item in items:
        table.put_item(TableName=TABLE, Item=item)
    aws.calls.writes.clear()
    for records in (kind.records for kind in all_kinds(deployment)):
        loaded = records.load()
        assert (bool(loaded.records), loaded.foreign) == (records.kind in KINDS_IN[dump], {})
        for record in loaded.records.values():
            records.save(record, aws.start)
    for entry in deployment.history.between(aws.start - DAY, aws.start + DAY):
        deployment.history.add(entry)
    write_control(deployment.table, read_control(deployment.table))
    written = {(put["pk"]["S"], put["sk"]["S"]): put for put in (call.request["Item"] for call in aws.calls.writes)}
    for item in items:
        pk, sk, data = item["pk"]["S"], item["sk"]["S"], json.loads(item["data"]["S"])
        if pk == "mark":
            assert f"{read_checkpoint(deployment.table, sk):%Y-%m-%dT%H:%M}" == data["at"][:16]
        elif codec := OTHER_CODECS.get(pk.partition("#")[0]):
            assert holds(json.loads(codec.encode(deployment.table.get(pk, sk).open(codec))), data), (pk, sk)
        elif pk != "once":  # only its existence is ever read
            assert holds(json.loads(written[pk, sk]["data"]["S"]), data), (pk, sk)


@pytest.mark.with_failures
@pytest.mark.parametrize(("version", "data"), [("2", "{}"), ("1", "damaged")])
def test_a_newer_or_damaged_item_makes_its_resource_hands_off_and_no_other(aws, version, data):
    newer, other = aws.host(busy_until=-100), aws.host(busy_until=-100)
    key = {"pk": {"S": "host"}, "sk": {"S": newer.id}}
    item = key | {"format": {"N": version}, "data": {"S": data}}
    aws.session.client("dynamodb").put_item(TableName=TABLE, Item=item)
    aws.run(20)
    assert (stops(aws, newer), stops(aws, other)) == ([], [10])
    assert aws.session.client("dynamodb").get_item(TableName=TABLE, Key=key)["Item"] == item
    assert aws.metrics["Failures"]


def test_of_two_runs_that_read_the_same_revision_only_one_may_write(aws):
    hosts = aws.records("host")
    fresh = hosts.new(Resource("i-1"))
    record = type(fresh)(fresh.resource, fresh.state, snooze_until=aws.start + DAY)
    hosts.save(record, aws.start)
    with pytest.raises(Conflict):
        hosts.save(record, aws.start)


def test_a_record_that_was_deleted_and_made_again_refuses_whoever_read_the_old_one(aws):
    hosts = aws.records("host")
    snoozed = replace(hosts.new(Resource("i-1")), snooze_until=aws.start + DAY)
    stale = hosts.save(snoozed, aws.start)
    hosts.save(replace(stale, snooze_until=None), aws.start)
    hosts.save(replace(snoozed, snooze_until=aws.start + 2 * DAY), aws.start)
    for write in (stale, replace(stale, snooze_until=None)):
        with pytest.raises(Conflict):
            hosts.save(write, aws.start)
    assert hosts.get("i-1").snooze_until == aws.start + 2 * DAY


@pytest.mark.with_failures
@pytest.mark.parametrize(
    ("data", "attributes"),
    [
        ({"claimed_until": "2027-01-01T00:00:00"}, {}),
        ({"snooze_until": "0001-01-01T00:00:00+23:00"}, {}),
        ({"unsent": [{"tone": "news", "headline": "", "reason": "", "at": "2027-01-12T10:00:00"}]}, {}),
        ({"subject": {"id": "i-0123456789abcdef0"}}, {}),
        ({}, {"revision": {"N": "1.5"}}),
    ],
    ids=["no zone", "year one", "in a message", "another's id", "revision"],
)
def test_an_odd_record_fails_its_own_resource_only(aws, data, attributes):
    odd = aws.host(busy_until=-100)
    other = aws.host(busy_until=-100)
    store(aws, "host", odd.id, json.dumps({"subject": {"id": odd.id}, "state": {}} | data), **attributes)
    aws.run(15)
    assert (stops(aws, odd), stops(aws, other), aws.metrics["Failures"]) == ([], [10], 3)


@pytest.mark.parametrize("revision", ["1", "1.5"])
def test_a_damaged_cap_or_an_endless_claim_blocks_nothing_for_good(aws, revision):
    host = aws.host(busy_until=-100)
    store(aws, "cap", "actions", "damaged", revision={"N": revision})
    store(
        aws,
        "host",
        host.id,
        json.dumps({"subject": {"id": host.id}, "state": {}, "claimed_until": "2999-01-01T00:00Z"}),
    )
    aws.run(15)
    assert stops(aws, host) == [10]


def fields_of(annotation):
    """The names in a type and in every type inside it, whether they are dataclasses or stored models."""
    if isinstance(annotation, type) and issubclass(annotation, Stored):
        return {name: fields_of(field.annotation) for name, field in annotation.model_fields.items()}
    if is_dataclass(annotation):
        return {field.name: fields_of(field.type) for field in fields(annotation)}
    return next(filter(None, map(fields_of, get_args(annotation))), {})


def as_the_rules_see(stored):
    """Two models store our own stop in another shape."""
    names = fields_of(stored)
    if stored is StoredHost:
        names["stop"]["seen_down"] = names["stop"].pop("unseen")
    if stored is StoredScheduledStop:
        flat = {"at": "stopped_at", "reason": "unseen_stop", "confirmed": "confirmed"}
        names["stop"] = {name: names.pop(stored_name) for name, stored_name in flat.items()} | {"seen_down": {}}
    return names


@pytest.mark.parametrize(("confirmed", "seen_down"), [(False, False), (True, False), (True, True)])
def test_a_stop_opens_at_the_stage_at_which_it_was_stored(aws, confirmed, seen_down):
    stage = {"at": aws.start, "reason": "It reached its stop time.", "confirmed": confirmed, "seen_down": seen_down}
    states = {
        "host": {"stop": Stop(boot=aws.start, cause=StopCause.DEV_IDLE, **stage)},
        "notebook": {"stop": OwnStop(**stage)},
        "job": {"stop": OwnStop(**stage)},
        "workload": {"park": Park(switch_kind="Pod", uid="1", **stage)},
    }
    for kind, state in states.items():
        records = aws.records(kind)
        record = Record(Resource("a"), replace(records.blank, **state))
        assert records.codec.decode(records.codec.encode(record)) == record


def test_a_notebooks_intent_that_was_stored_without_a_reason_opens_as_an_intent(aws):
    store(aws, "notebook", "a", json.dumps({"subject": {"id": "a"}, "state": {"stopped_at": aws.start.isoformat()}}))
    assert aws.records("notebook").get("a").state.stop == OwnStop(at=aws.start, reason="It reached its stop time.")


def test_every_field_of_every_state_is_stored(aws):
    for kind in (*all_kinds(aws.deployment), *all_reviews()):
        assert fields_of(type(kind.blank)) == as_the_rules_see(kind.stored), kind.name
    assert fields_of(SnapshotState).keys() == fields_of(SnapshotKind.stored).keys()
    assert fields_of(Notice) == fields_of(StoredNotice)
    for codec in OTHER_CODECS.values():
        assert (
            fields_of(get_origin(codec.domain) or codec.domain).keys() - {"revision"} == fields_of(codec.stored).keys()
        )


def models_in(value):
    if isinstance(value, Stored):
        yield value
        value = dict(value)
    if isinstance(value, dict | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from models_in(inner)


def test_every_stored_field_is_in_a_dump(aws):
    """A model that no dump has shows here too, since the field that holds it is in none."""
    models = {kind.name: kind.records.codec.stored for kind in all_kinds(aws.deployment)}
    models |= {pk: codec.stored for pk, codec in OTHER_CODECS.items()}
    models |= {"history": history.CODEC.stored, "control": StoredControl}
    items = [(item["pk"]["S"].partition("#")[0], item["data"]["S"]) for dump in KINDS_IN for item in items_in(dump)]
    assert models.keys() <= {pk for pk, _ in items}
    declared = set()
    dumped = set()
    for model in models_in(tuple(models[pk].model_validate_json(data) for pk, data in items if pk in models)):
        name = type(model).__name__.partition("[")[0]
        declared |= {(name, field) for field in type(model).model_fields}
        dumped |= {(name, field) for field in model.model_fields_set}
    assert declared - dumped == set()
