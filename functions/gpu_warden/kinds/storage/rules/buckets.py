"""Large buckets whose objects stay in S3 Standard for ever."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.storage import StorageLine
from gpu_warden.core.money.storage_rates import S3_COLDEST_INSTANT_TIER, S3_STANDARD
from gpu_warden.core.resource import Resource

from .shared import GIGABYTE, Context, difference

LARGE_GIGABYTES = 500
FIRST_TIER_GIGABYTES = 50 * 1024  # S3 Standard is a little cheaper beyond
SMALL_OBJECT = 2**20  # bytes. For smaller ones, the fee for each object takes much of the saving.
FIRST_STEP_DAYS = 30  # until then, Intelligent-Tiering costs as much as Standard
_OUR_BUCKET = "hostcheckcopies"  # in the name that CloudFormation gives the bucket for copies of local disks
_RULE = {
    "ID": "intelligent-tiering",
    "Status": "Enabled",
    "Filter": {"ObjectSizeGreaterThan": 128 * 1024},
    "Transitions": [{"Days": 0, "StorageClass": "INTELLIGENT_TIERING"}],
    "NoncurrentVersionTransitions": [{"NoncurrentDays": 1, "StorageClass": "INTELLIGENT_TIERING"}],
}
_ADD_THE_RULE = (
    "Add this rule to the bucket's existing rules, which the command shows, or to the template that manages them. "
    "Never put it alone: put-bucket-lifecycle-configuration replaces them all. Objects stay readable at once. "
    "The saving is for objects that nobody reads for 90 days, before the fees for each object."
)


class Bucket(NamedTuple):
    name: str
    gigabytes: float  # in S3 Standard
    objects: float | None = None  # in any class

    @property
    def resource(self) -> Resource:
        return Resource(f"s3://{self.name}", self.name, kind="bucket")


def is_candidate(bucket: Bucket, chosen_for_copies: Iterable[str]) -> bool:
    """Our own bucket's copies are kept for days, and its rules are the stack's."""
    return (
        bucket.gigabytes >= LARGE_GIGABYTES and _OUR_BUCKET not in bucket.name and bucket.name not in chosen_for_copies
    )


def needs_tiering(rules: Iterable[Mapping[str, Any]]) -> bool:
    """Whoever tiers a part of a bucket has thought about it, so any transition counts."""
    enabled = [rule for rule in rules if rule.get("Status") == "Enabled"]
    return not any(rule.get("Transitions") or _soon_expires_all(rule) for rule in enabled)


def _soon_expires_all(rule: Mapping[str, Any]) -> bool:
    is_for_all = not rule.get("Prefix") and not any(rule.get("Filter", {}).values())
    return is_for_all and 0 < rule.get("Expiration", {}).get("Days", 0) <= FIRST_STEP_DAYS


def monthly_cost(bucket: Bucket, context: Context) -> float | None:
    return times(context.price(S3_STANDARD), bucket.gigabytes)


def has_small_objects(bucket: Bucket) -> bool:
    return bucket.gigabytes * GIGABYTE < SMALL_OBJECT * (bucket.objects or 0)


def bucket_line(bucket: Bucket, context: Context) -> StorageLine:
    cost = monthly_cost(bucket, context)
    count = "an unknown number of" if bucket.objects is None else f"{bucket.objects:,.0f}"
    return StorageLine(
        resource=bucket.resource,
        pattern="large bucket with no tiering",
        gigabytes=bucket.gigabytes,
        cost=cost,
        saving=difference(cost, times(context.price(S3_COLDEST_INSTANT_TIER), bucket.gigabytes)),
        cost_is_upper_bound=bucket.gigabytes > FIRST_TIER_GIGABYTES,
        saving_is_upper_bound=True,
        evidence=f"It holds {count} objects. The size is its part in S3 Standard, with old versions.",
        action=_ADD_THE_RULE,
        command=context.command("s3api get-bucket-lifecycle-configuration --bucket {}", bucket.name),
        rule=json.dumps(_RULE),
    )
