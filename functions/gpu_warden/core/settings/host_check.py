"""The `[host_check]` section: asking hosts, and what a stop does about their local disks."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ..parsing import Unreadable
from ..tags import LocalData
from ..units import DAY
from .values import OneOrMore, Positive, Section, duration

# Only what can surely be fetched again. Trainers keep checkpoints in other folders of .cache.
CACHES = (
    "CACHEDIR.TAG",
    "__pycache__",
    ".cache/pip",
    ".cache/uv",
    ".cache/huggingface/hub",
    ".cache/huggingface/xet",
    ".npm/_cacache",
)


def _bucket(text: str) -> str:
    name = text.lower().removeprefix("s3://").rstrip("/")
    filled_in = name.replace("{account}", "0" * 12).replace("{region}", "r" * 14)
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]", filled_in):
        raise Unreadable("a bucket's name has 3 to 63 letters, digits and dashes, and may hold {account} and {region}")
    return name


def _cache_name(text: str) -> str:
    name = text.rstrip("/")
    if len(name) > 100 or not all(re.fullmatch(r"[A-Za-z0-9_.*+ -]+", part) for part in name.split("/")):
        raise Unreadable("it must be a name, or the end of a path, such as *.tmp or .cache/pip")
    if not name.strip("*./"):
        raise Unreadable("it would skip everything")
    return name


LocalDataSetting = Annotated[LocalData, BeforeValidator(lambda value: str(value).strip().lower())]
CacheNames = Annotated[tuple[Annotated[str, AfterValidator(_cache_name)], ...], OneOrMore, Field(max_length=100)]


class HostCheck(Section):
    enabled: bool = True
    local_data: LocalDataSetting = LocalData.SAVE
    save_bucket: Annotated[str, AfterValidator(_bucket)] = ""  # empty: the stack names it
    save_limit_gb: Positive | None = None  # it replaces the limit by cost
    save_skip: CacheNames = CACHES
    keep_saved: Annotated[timedelta, duration(4 * DAY, 3650 * DAY)] = 14 * DAY

    def bucket_in(self, account: str, region: str) -> str:
        return self.save_bucket.replace("{account}", account).replace("{region}", region)
