"""Reading the configuration table of Instance Scheduler on AWS."""

from functools import cached_property

from boto3.dynamodb.types import TypeDeserializer

from gpu_warden.aws.clients import FAILURES, Clients, describe
from gpu_warden.core.parsing import Unreadable

from .rules.instance_scheduler import Item, Items, translate_schedule


class SchedulerTable:
    def __init__(self, clients: Clients, name: str | None) -> None:
        """Without a name, it is the region's one table that is named as Instance Scheduler's stack names it."""
        self._clients = clients
        self._name = name

    def hours_of(self, schedule: str) -> str:
        if isinstance(self._items, str):
            raise Unreadable(self._items)
        return translate_schedule(schedule, self._items)

    @cached_property
    def _items(self) -> Items | str:
        """Or why they cannot be read."""
        try:
            names = [self._name] if self._name else self._likely_names()
            if len(names) != 1:
                return "name Instance Scheduler's configuration table with --schedule-table"
            return {kind: self._of_type(names[0], kind) for kind in ("config", "schedule", "period")}
        except FAILURES as error:
            if self._name:  # whoever names it expects its hours
                raise
            return f"its table could not be read; name it with --schedule-table. {describe(error).rstrip('.')}"

    def _likely_names(self) -> list[str]:
        pages = self._clients.dynamodb.get_paginator("list_tables").paginate()
        return [name for page in pages for name in page["TableNames"] if "-ConfigTable-" in name]

    def _of_type(self, table: str, kind: str) -> dict[str, Item]:
        pages = self._clients.dynamodb.get_paginator("query").paginate(
            TableName=table,
            KeyConditionExpression="#type = :type",
            ExpressionAttributeNames={"#type": "type"},
            ExpressionAttributeValues={":type": {"S": kind}},
        )
        items = (TypeDeserializer().deserialize({"M": item}) for page in pages for item in page["Items"])
        return {item["name"]: item for item in items}
