"""What can be done with credentials alone, without a stack."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import boto3

from gpu_warden.core.facts.ec2 import Hardware, Host, Power
from gpu_warden.core.settings import Settings

from .clients import Clients
from .instance_types import InstanceTypes
from .instances import Instances
from .metrics import Metrics
from .pricing import Prices
from .sagemaker import SageMaker

Service = TypeVar("Service")
GpuHost = tuple[Host, Hardware]


class Account:
    def __init__(self, settings: Settings, session: boto3.Session) -> None:
        self.settings = settings
        self.clients = Clients(session)
        self.instances = Instances(self.clients)
        self.instance_types = InstanceTypes(self.clients)
        self.metrics = Metrics(self.clients)
        self.prices = Prices(self.clients)
        self.sagemaker = SageMaker(self.clients)
        self._services: dict[object, Any] = {}

    def service(self, make: Callable[[Self], Service]) -> Service:
        """Returns the one instance of that class, so that all its users share its caches and its rate limits."""
        if make not in self._services:
            self._services[make] = make(self)
        service: Service = self._services[make]
        return service


def gpu_hosts(account: Account, *, with_terminated: bool = False) -> list[GpuHost]:
    """Lists the hosts that have GPUs, opted in or not."""
    hosts = [host for host in account.instances.accelerated() if with_terminated or host.power is not Power.GONE]
    known = account.instance_types.hardware({host.type for host in hosts})
    return [(host, known[host.type]) for host in hosts if host.type in known and known[host.type].gpus]
