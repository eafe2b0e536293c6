"""A week of Capacity Blocks and Capacity Reservations. Only unused hours count here; their hosts have the rest."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Json, tag_map
from gpu_warden.aws.metrics import Query, floor
from gpu_warden.core.facts.ec2 import CAPACITY_BLOCK
from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.usage import PERIOD, WEEK, Usage, instances_from, steady_count, usage_of_instances
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR

UNCOUNTED = "No readings show how much of it was used, so today's count stands for the whole week."


def read_reservations(account: Account, account_id: str, end: datetime) -> Iterator[Usage]:
    for page in account.clients.ec2.get_paginator("describe_capacity_reservations").paginate():
        for reservation in map(dict, page["CapacityReservations"]):
            # The unused hours of a shared reservation may be billed to another account.
            payer = reservation.get("UnusedReservationBillingOwnerId") or reservation["OwnerId"]
            if payer == account_id and reservation["State"] in ("active", "expired", "cancelled"):
                yield from _usage(account, reservation, end)


def _usage(account: Account, reservation: Json, end: datetime) -> Iterator[Usage]:
    name = reservation["InstanceType"]
    hardware = account.instance_types.hardware_of(name)
    if not (hardware and hardware.gpus):
        return
    is_block = reservation.get("ReservationType") == "capacity-block"
    is_active = reservation["State"] == "active"
    price = None if is_block else account.prices.on_demand(name)  # EC2 does not say what was paid for a block
    start = max(end - WEEK, floor(reservation["StartDate"].astimezone(UTC), PERIOD))
    dimensions = (("CapacityReservationId", reservation["CapacityReservationId"]),)
    query = Query("AWS/EC2CapacityReservations", "AvailableInstanceCount", dimensions, stat="Average")
    counted = account.metrics.read([query], start, end, PERIOD)[query]
    if not (counted or is_active):
        return
    counts = counted or steady_count(reservation["AvailableInstanceCount"], start, end)
    unused = [point for point in counts if point.value]
    never_used = min((count for _, count in counts), default=0)
    tags = tag_map(reservation.get("Tags", []))
    resource = Resource(
        id=reservation["CapacityReservationId"], name=tags.get("Name", ""), type=name, hourly=price, tags=tags
    )
    instances = instances_from(unused, hourly=price, gpus=hardware.gpus)
    yield replace(
        usage_of_instances(resource, "reservation", instances, end),
        mean=[Point(at, 0) for at, _ in unused],
        unused_hours=sum(count for _, count in unused) * (PERIOD / HOUR),
        removable=[Point(at, never_used * (price or 0) * (PERIOD / HOUR)) for at, _ in unused],
        prepaid=CAPACITY_BLOCK if is_block else "",
        is_gone=not is_active,
        caveat="" if counted else UNCOUNTED,
    )
