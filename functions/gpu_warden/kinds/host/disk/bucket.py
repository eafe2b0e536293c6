"""The copies of local disks in S3, and what the way there costs. No function can read one."""

import time

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, ODD_REPLY, Json, as_tags, code_of, describe
from gpu_warden.aws.names import RESTORED_AS
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.money.own_cost import DIRECTLY, THROUGH_INTERFACE_ENDPOINT, THROUGH_NAT
from gpu_warden.log import log
from gpu_warden.on_host.names import NOTE_ENDING

ROUTE_SECONDS = 600


class CopyBucket:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._routes: dict[str, tuple[float, float]] = {}  # by subnet: its price, and until when that holds

    def is_lost(self, address: str) -> bool:
        """A copy counts as lost only if S3 says so."""
        bucket, key = _split(address)
        try:
            pages = self._clients.s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
            return not any(item["Key"] == key for page in pages for item in page.get("Contents", []))
        except FAILURES as error:
            log.warning("Could not look for %s: %s", address, describe(error))
            return code_of(error) == "NoSuchBucket"

    def delete(self, address: str) -> None:
        bucket, key = _split(address)
        try:
            for name in (key, key + NOTE_ENDING):
                self._clients.s3.delete_object(Bucket=bucket, Key=name)
        except FAILURES as error:
            if code_of(error) != "NoSuchBucket":
                raise

    def hand_over(self, address: str, host_id: str) -> None:
        """Its key begins with the ARN of the host that made it, and the tag lets one other read it."""
        bucket, key = _split(address)
        instances, *_ = key.rsplit("/", maxsplit=2)
        tags = as_tags({RESTORED_AS: f"{instances}/{host_id}"})
        self._clients.s3.put_object_tagging(Bucket=bucket, Key=key, Tagging={"TagSet": tags})

    def route_price(self, host: Host) -> float:
        """Dollars for each gigabyte. A way that cannot be seen is taken to be the dearest."""
        if not (host.subnet and host.vpc):
            return THROUGH_NAT
        price, until = self._routes.get(host.subnet, (0, 0))
        if time.time() >= until:
            try:
                price = self._price_in(host.vpc, host.subnet)
            except (*FAILURES, *ODD_REPLY) as error:
                log.warning("Could not read the routes of %s: %s", host.subnet, describe(error))
                return THROUGH_NAT
            self._routes[host.subnet] = price, time.time() + ROUTE_SECONDS
        return price

    def _price_in(self, vpc: str, subnet: str) -> float:
        tables = self._in_vpc("describe_route_tables", "RouteTables", vpc)
        links = [(link, table) for table in tables for link in table.get("Associations", [])]
        own = [table for link, table in links if link.get("SubnetId") == subnet]
        table = next(iter(own or [table for link, table in links if link.get("Main")]), {})
        service = f".{self._clients.region}.s3"
        endpoints = [
            endpoint
            for endpoint in self._in_vpc("describe_vpc_endpoints", "VpcEndpoints", vpc)
            if endpoint["ServiceName"].endswith(service) and endpoint["State"].lower() == "available"
        ]
        if any(table.get("RouteTableId") in endpoint.get("RouteTableIds", []) for endpoint in endpoints):
            return DIRECTLY
        interfaces = (endpoint for endpoint in endpoints if endpoint["VpcEndpointType"] == "Interface")
        if any(endpoint.get("PrivateDnsEnabled") for endpoint in interfaces):
            return THROUGH_INTERFACE_ENDPOINT
        defaults = (route for route in table.get("Routes", []) if route.get("DestinationCidrBlock") == "0.0.0.0/0")
        return DIRECTLY if any(route.get("GatewayId", "").startswith("igw-") for route in defaults) else THROUGH_NAT

    def _in_vpc(self, operation: str, key: str, vpc: str) -> list[Json]:
        pages = self._clients.ec2.get_paginator(operation).paginate(Filters=[{"Name": "vpc-id", "Values": [vpc]}])  # type: ignore[call-overload]
        return [item for page in pages for item in page[key]]


def _split(address: str) -> tuple[str, str]:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    return bucket, key
