"""The DynamoDB calls that the store makes, for runs so long that moto's speed would dominate them."""

from collections import defaultdict

from .base import Json, Refused

PAGE = 1500  # about a megabyte of our items


class MemoryTable:
    def __init__(self) -> None:
        self._partitions: dict[str, dict[str, Json]] = defaultdict(dict)

    def get_item(self, request: Json) -> Json:
        item = self._stored(request["Key"])
        return {"Item": item} if item else {}

    def query(self, request: Json) -> Json:
        values = {name: value["S"] for name, value in request["ExpressionAttributeValues"].items()}
        partition = self._partitions[values[":pk"]]
        after = request.get("ExclusiveStartKey", {"sk": {"S": ""}})
        keys = sorted(sk for sk in partition if sk.startswith(values.get(":prefix", "")) and sk > after["sk"]["S"])
        items = [partition[sk] for sk in keys[:PAGE]]
        page: Json = {"Items": items}
        if len(keys) > PAGE:
            page["LastEvaluatedKey"] = {name: items[-1][name] for name in ("pk", "sk")}
        return page

    def put_item(self, request: Json) -> Json:
        item = request["Item"]
        self._check(item, request)
        if len(item["data"]["S"].encode()) > 400_000:
            raise Refused("ValidationException", "Item size has exceeded the maximum allowed size")
        self._partitions[item["pk"]["S"]][item["sk"]["S"]] = item
        return {}

    def delete_item(self, request: Json) -> Json:
        key = request["Key"]
        self._check(key, request)
        self._partitions[key["pk"]["S"]].pop(key["sk"]["S"], None)
        return {}

    def batch_write_item(self, request: Json) -> Json:
        (writes,) = request["RequestItems"].values()
        items = (item for write in writes for part in write.values() for item in part.values())
        keys = {(item["pk"]["S"], item["sk"]["S"]) for item in items}
        if len(writes) > min(25, len(keys)):
            raise Refused("ValidationException", "At most 25 writes, and each to a different item")
        for write in writes:
            if "PutRequest" in write:
                self.put_item(write["PutRequest"])
            else:
                self.delete_item(write["DeleteRequest"])
        return {"UnprocessedItems": {}}

    def transact_write_items(self, request: Json) -> Json:
        writes = [write for each in request["TransactItems"] for write in each.values()]
        keys = [write.get("Item") or write["Key"] for write in writes]
        if len(writes) > min(100, len({(key["pk"]["S"], key["sk"]["S"]) for key in keys})):
            raise Refused("ValidationException", "At most 100 writes, and each to a different item")
        for key, write in zip(keys, writes, strict=True):
            self._check(key, write, code="TransactionCanceledException")
        for write in writes:
            (self.put_item if "Item" in write else self.delete_item)(write)
        return {}

    def _stored(self, key: Json) -> Json:
        return self._partitions[key["pk"]["S"]].get(key["sk"]["S"], {})

    def _check(self, key: Json, request: Json, code: str = "ConditionalCheckFailedException") -> None:
        stored = self._stored(key)
        expected = request.get("ExpressionAttributeValues", {}).get(":after")
        holds = stored.get("revision") == expected if expected else not stored
        if "ConditionExpression" in request and not holds:
            raise Refused(code)
