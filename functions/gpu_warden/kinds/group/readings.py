"""The readings that the rules ask for. A group needs none inside its hours."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from botocore.exceptions import ClientError

from gpu_warden.aws.clients import FAILURES, Json, code_of, describe, is_lasting
from gpu_warden.aws.host_metrics import Gpus, HostMetrics
from gpu_warden.core.facts.ec2 import Power
from gpu_warden.core.facts.signals import Signal, activity_signals, gpu_signal, memory_change_signal
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds import kind_named

from .rules.closing import lookback
from .rules.decision import GroupObservation, Need
from .rules.facts import BACKSTOP, Details, Group

_REFRESH_IS_OVER = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")


class GroupReadings:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._clients = deployment.clients
        self._instances = deployment.instances

    def with_reading(self, observation: GroupObservation, need: Need) -> GroupObservation:
        readers: dict[Need, Callable[[GroupObservation], Any]] = {
            Need.SIGNALS: self.signals,
            Need.DETAILS: self.details,
            Need.STILL_BILLED: self._still_billed,
            Need.LAUNCH_FAILURE: self._launch_failure,
        }
        return replace(observation, **{need.value: readers[need](observation)})

    def signals(self, observation: GroupObservation) -> dict[str, list[Signal]]:
        """All members share the calls. Each is judged by the group's thresholds, or its own if those are lower."""
        metrics = self._deployment.service(HostMetrics)
        now = observation.now
        since = now - lookback(observation)
        hardware = {member.host.id: member.hardware for member in observation.members if member.hardware}
        gpu = metrics.find_gpu({host: max(1, known.gpus) for host, known in hardware.items()}, since, now)
        cards = {host: Gpus(max(1, known.gpus), gpu[host].sources) for host, known in hardware.items()}
        memory = metrics.memory_total(cards, since, now)
        activity = metrics.activity({host: known.vcpus for host, known in hardware.items()}, since, now)
        of_group = observation.policy.thresholds
        signals = {}
        for member in observation.members:
            if (host := member.host.id) in hardware:
                lower = {name: min(value, getattr(of_group, name)) for name, value in member.policy.thresholds}
                limits = of_group.model_copy(update=lower)
                others = [*activity_signals(activity[host], limits), memory_change_signal(memory[host])]
                signals[host] = [gpu_signal(gpu[host], limits), *others]
        return signals

    def details(self, observation: GroupObservation) -> Details:
        group = observation.group
        assert group
        hosts = kind_named(self._deployment, "host").records.load(sorted(group.places))
        snoozes = ((host, record.snooze_until) for host, record in hosts.records.items())
        try:
            refreshes = self._clients.auto_scaling.describe_instance_refreshes(AutoScalingGroupName=group.name)
            return Details(
                policies=self._names(group, "describe_policies", "ScalingPolicies", "PolicyName"),
                schedules=self._names(
                    group, "describe_scheduled_actions", "ScheduledUpdateGroupActions", "ScheduledActionName"
                ),
                is_refreshing=any(
                    refresh["Status"] not in _REFRESH_IS_OVER for refresh in refreshes["InstanceRefreshes"]
                ),
                missing=next(self._missing(group), ""),
                protected=tuple(filter(self._is_protected, sorted(group.places))),
                snoozed=tuple(host for host, until in snoozes if until and until > observation.now),
                failure=next((f"{why}." for why in hosts.foreign.values()), ""),  # it may hold a snooze
            )
        except FAILURES as error:
            if not is_lasting(error):
                raise
            return Details(failure=describe(error))

    def _names(self, group: Group, operation: str, key: str, name: str) -> tuple[str, ...]:
        pages = self._clients.auto_scaling.get_paginator(operation).paginate(AutoScalingGroupName=group.name)
        return tuple(sorted(item[name] for page in pages for item in page[key] if item[name] != BACKSTOP))

    def _missing(self, group: Group) -> Iterator[str]:
        """An image that is named by a Systems Manager parameter is not checked."""
        ec2 = self._clients.ec2
        images = set(group.images)
        for template in sorted(group.templates):
            request = {"LaunchTemplateId": template.id, "Versions": [template.version]}
            versions = _existing(ec2.describe_launch_template_versions, request, "LaunchTemplateVersions")
            if not versions:
                yield f"version {template.version} of its launch template {template.id}"
            images |= {version["LaunchTemplateData"].get("ImageId", "") for version in versions}
        if name := group.launch_configuration:
            answer = self._clients.auto_scaling.describe_launch_configurations(LaunchConfigurationNames=[name])
            if not answer["LaunchConfigurations"]:
                yield f"its launch configuration {name}"
            images |= {configuration["ImageId"] for configuration in answer["LaunchConfigurations"]}
        if not any(images):
            yield "what it launches members from"
        for image in sorted(image for image in images if image.startswith("ami-")):
            found = _existing(ec2.describe_images, {"ImageIds": [image]}, "Images")
            if not any(described["State"] == "available" for described in found):
                yield f"its image {image}"

    def _is_protected(self, host_id: str) -> bool:
        """Auto Scaling overrides both protections, so only we can honour them."""
        is_protected = partial(self._instances.is_protected, host_id)
        return is_protected("disableApiTermination") or is_protected("disableApiStop")

    def _still_billed(self, observation: GroupObservation) -> frozenset[str]:
        """EC2 is asked, since a member that was detached has left the group and runs on."""
        assert observation.state.stop
        hosts = self._instances.by_id(observation.state.stop.members)
        return frozenset(host.id for host in hosts if host.power is not Power.GONE)

    def _launch_failure(self, observation: GroupObservation) -> str:
        request = {"AutoScalingGroupName": observation.resource.name, "MaxRecords": 10}
        try:
            newest_first = self._clients.auto_scaling.describe_scaling_activities(**request)["Activities"]
        except FAILURES as error:
            return f"Its activities could not be read: {describe(error)}"
        since = observation.state.restored_at
        failed = (item for item in newest_first if item["StatusCode"] == "Failed" and item["StartTime"] >= since)
        return next((f"Auto Scaling says: {item.get('StatusMessage', 'Failed.')}" for item in failed), "")


def _existing(call: Callable[..., Any], request: Json, key: str) -> list[Json]:
    try:
        return list(call(**request)[key])
    except ClientError as error:
        if code_of(error).startswith(("InvalidLaunchTemplate", "InvalidAMIID")):
            return []
        raise
