"""What the stand-ins share."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
ACCOUNT = "123456789012"
REGION = "us-east-1"


class Refused(Exception):
    """Becomes the error response of the call in progress."""

    def __init__(self, code: str, message: str = "", status: int = 400) -> None:
        self.code = code
        self.message = message or code
        self.status = status


def arn(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def paged(key: str, items: Sequence[Any], request: Json, most: int, token: str = "NextToken") -> Json:
    asked = next((request[name] for name in ("MaxResults", "MaxRecords", "maxResults") if name in request), most)
    first = int(request.get(token) or 0)
    rest = first + min(most, asked)
    page: Json = {key: list(items[first:rest])}
    if rest < len(items):
        page[token] = str(rest)
    return page


def minute_of(moment: datetime) -> int:
    return int(moment.timestamp() // 60)


def moment_of(minute: int) -> datetime:
    return datetime.fromtimestamp(minute * 60, UTC)
