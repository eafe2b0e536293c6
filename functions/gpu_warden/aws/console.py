"""Links into the AWS console."""

from typing import NamedTuple
from urllib.parse import quote

_HOSTS = {"cn-": "console.amazonaws.cn", "us-gov-": "console.amazonaws-us-gov.com", "": "console.aws.amazon.com"}


class ConsolePage(NamedTuple):
    service: str
    path: str
    name: str = ""  # follows the path, and may be a user's text

    def url(self, region: str) -> str:
        host = next(host for prefix, host in _HOSTS.items() if region.startswith(prefix))
        return f"https://{host}/{self.service}/home?region={region}#{self.path}{quote(self.name, safe='')}"
