import json
from pathlib import Path

from gpu_warden.kinds.group.stored import StoredGroup, StoredOwed, StoredSizes, StoredZeroed
from gpu_warden.simulator.account import TABLE
from tests.kinds.group.stories import OWN, serving

DUMP = Path(__file__).parents[2] / "store/format-1-groups.jsonl"
ITEMS = [json.loads(line) for line in DUMP.read_text().splitlines()]


def test_the_dump_has_every_stored_field():
    states = [json.loads(item["data"]["S"])["state"] for item in ITEMS if item["pk"]["S"] == "group"]
    (stop,) = (state["stop"] for state in states if "stop" in state)
    assert {key for state in states for key in state} == StoredGroup.model_fields.keys()
    assert stop.keys() == StoredZeroed.model_fields.keys()
    (owed,) = (state["owed"] for state in states if "owed" in state)
    assert owed.keys() == StoredOwed.model_fields.keys()
    assert owed["own"].keys() == StoredSizes.model_fields.keys()


def test_a_group_comes_back_from_a_record_of_format_1(aws):
    group = serving(aws, name="asked", minimum=0, desired=0)
    for item in ITEMS:
        aws.session.client("dynamodb").put_item(TableName=TABLE, Item=item)
    aws.wait(50)
    aws.run(51)
    assert group.sizes == OWN
