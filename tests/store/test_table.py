from unittest.mock import Mock

import pytest

from gpu_warden.store.table import MOST_TRIES, Conflict, retry_on_conflict


def test_an_update_is_repeated_until_it_meets_no_conflict():
    update = Mock(side_effect=[Conflict("a"), Conflict("a"), "written"])
    assert retry_on_conflict(update) == "written"


def test_a_conflict_that_never_ends_is_raised():
    update = Mock(side_effect=Conflict("a"))
    with pytest.raises(Conflict):
        retry_on_conflict(update)
    assert update.call_count == MOST_TRIES


def test_what_dynamodb_hands_back_from_a_batch_is_written_later(aws, monkeypatch):
    table = aws.deployment.table
    client = aws.deployment.clients.dynamodb
    write = client.batch_write_item

    def take_ten(RequestItems):
        requests = RequestItems[table.name]
        write(RequestItems={table.name: requests[:10]})
        return {"UnprocessedItems": {table.name: requests[10:]}}

    monkeypatch.setattr(client, "batch_write_item", take_ten)
    keys = [f"{number:02}" for number in range(60)]
    table.put_many("uptime#host", dict.fromkeys(keys, "{}"))
    assert [item.sk for item in table.query("uptime#host")] == keys
    table.delete_many("uptime#host", keys)
    assert list(table.query("uptime#host")) == []
