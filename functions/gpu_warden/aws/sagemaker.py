"""Reading from SageMaker one call at a time, inside its rate limits, which are low and cannot be raised."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .clients import FAILURES, Clients, Json, Pace, code_of, describe, tag_map


def is_missing(error: Exception) -> bool:
    if code_of(error) == "ValidationException":
        return any(words in describe(error).lower() for words in ("could not find", "not found"))
    return code_of(error) == "ResourceNotFound"


class SageMaker:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._listings: dict[str, Pace] = defaultdict(lambda: Pace(per_second=2))
        self._reads: dict[str, Pace] = defaultdict(lambda: Pace(per_second=5))

    def read(self, operation: str, **request: Any) -> Json:
        self._reads[operation].wait()
        answer: Json = getattr(self._clients.sagemaker, operation)(**request)
        return answer

    def read_if_there(self, operation: str, **request: Any) -> Json:
        try:
            return self.read(operation, **request)
        except FAILURES as error:
            if is_missing(error):
                return {}
            raise

    def listing(self, operation: str, key: str, **request: Any) -> Iterator[Json]:
        pace = self._listings[operation]
        paginator: Any = self._clients.sagemaker.get_paginator(operation)  # type: ignore[call-overload]
        pace.wait()
        for page in paginator.paginate(**request, PaginationConfig={"PageSize": 100}):
            yield from page.get(key, [])
            if page.get("NextToken"):
                pace.wait()

    def tags(self, arn: str) -> dict[str, str]:
        return tag_map(self.listing("list_tags", "Tags", ResourceArn=arn))
