"""Reading what the off switch asks for: requests, for many endpoints at once, and what an endpoint is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Json, code_of, describe, is_lasting
from gpu_warden.aws.metrics import Query
from gpu_warden.aws.sagemaker import is_missing
from gpu_warden.clock import now
from gpu_warden.core.facts.signals import Signal
from gpu_warden.core.units import HOUR, MINUTE, floor

from ..rules.decision import EndpointObservation
from ..rules.facts import Endpoint
from .calls import OffSwitch
from .rules.readings import WEEK, Sources, Week, request_metrics, week_of

WEEK_KEPT = 6 * HOUR  # how long a process goes by what it read of an endpoint's week


class _KnownWeek(NamedTuple):
    at: datetime
    created: datetime
    week: Week


class Requests:
    def __init__(self, account: Account) -> None:
        self._metrics = account.metrics
        self._weeks: dict[str, _KnownWeek] = {}

    def known_week(self, endpoint: Endpoint) -> Week | None:
        known = self._weeks.get(endpoint.name)
        return known.week if known and known.created == endpoint.created and now() < known.at + WEEK_KEPT else None

    def with_weeks(self, observations: Sequence[EndpointObservation]) -> list[EndpointObservation]:
        moment = now()
        endpoints = [observation.endpoint for observation in observations]
        signals = self.signals(endpoints, moment - WEEK, HOUR)
        for endpoint in endpoints:
            week = week_of(signals[endpoint.name], endpoint.created, moment)
            self._weeks[endpoint.name] = _KnownWeek(moment, endpoint.created, week)
        return [replace(known, week=self._weeks[known.endpoint.name].week) for known in observations]

    def with_windows(self, observations: Sequence[EndpointObservation]) -> list[EndpointObservation]:
        start = min(map(_window_start, observations))
        signals = self.signals([observation.endpoint for observation in observations], start, MINUTE)
        return [replace(observation, requests=signals[observation.endpoint.name]) for observation in observations]

    def signals(self, endpoints: Sequence[Endpoint], start: datetime, period: timedelta) -> Mapping[str, list[Signal]]:
        metrics = {endpoint.name: request_metrics(endpoint) for endpoint in endpoints}
        queries = {
            metric: Query("AWS/SageMaker", metric.name, metric.dimensions, metric.stat)
            for of_endpoint in metrics.values()
            for metric in of_endpoint
        }
        series = self._metrics.read_series(queries, floor(start, period), now(), period)
        return {name: [metric.signal(series[metric], period) for metric in its] for name, its in metrics.items()}


def _window_start(observation: EndpointObservation) -> datetime:
    use = observation.state.use
    longest = max(observation.policy.idle_after, observation.policy.morning_grace) + HOUR
    return max(use.quiet_since if use else observation.now, observation.now - longest)


def with_config(account: Account, observation: EndpointObservation) -> EndpointObservation:
    deletion = observation.state.deletion
    assert deletion
    return replace(observation, has_config=account.service(OffSwitch).has_config(deletion.definition))


def read_sources(account: Account, endpoint: Endpoint) -> Sources:
    """Nothing here is cached, since a configuration or a model can be deleted while its endpoint runs."""
    try:
        return _sources(account, endpoint)
    except FAILURES as error:
        if not is_lasting(error):
            raise
        return Sources(refusal=describe(error))


def _sources(account: Account, endpoint: Endpoint) -> Sources:
    read = account.sagemaker.read_if_there
    config = read("describe_endpoint_config", EndpointConfigName=endpoint.config)
    variants = config.get("ProductionVariants", [])
    models = {name: read("describe_model", ModelName=name) for name in _model_names(variants)}
    described = {f"configuration {endpoint.config}": config} | {f"model {name}": its for name, its in models.items()}
    return Sources(
        has_config=bool(config),
        missing_models=tuple(name for name, model in models.items() if not model),
        made={name: its["CreationTime"] for name, its in described.items() if "CreationTime" in its},
        has_policy=_has_policy(account, endpoint),
        has_key=bool(config.get("KmsKeyId")),
        is_reserved=any(variant.get("CapacityReservationConfig") for variant in variants),
        monitors=_monitors(account, endpoint) if "DataCaptureConfig" in config else (),  # they read what it captures
    )


def _model_names(variants: Sequence[Json]) -> list[str]:
    pools = (pool for variant in variants for pool in variant.get("InstancePools", []))
    names = {*(variant.get("ModelName") for variant in variants), *(pool.get("ModelNameOverride") for pool in pools)}
    return sorted(filter(None, names))


def _has_policy(account: Account, endpoint: Endpoint) -> bool:
    try:
        return bool(account.sagemaker.read("get_endpoint_policy", EndpointName=endpoint.name).get("ResourcePolicy"))
    except FAILURES as error:
        if is_missing(error) or code_of(error) == "ValidationException":  # which is how AWS says that there is none
            return False
        raise


def _monitors(account: Account, endpoint: Endpoint) -> tuple[str, ...]:
    found = account.sagemaker.listing(
        "list_monitoring_schedules", "MonitoringScheduleSummaries", EndpointName=endpoint.name
    )
    return tuple(schedule["MonitoringScheduleName"] for schedule in found)
