"""CloudWatch, with exact dimensions, late points, paging, and alarms that are evaluated."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from gpu_warden.aws.host_metrics import MEMORY_TRAFFIC, MEMORY_USED, UTILIZATION
from gpu_warden.aws.metrics import dimensions_of
from gpu_warden.clock import now
from gpu_warden.core.facts.signals import Dimensions

from .base import Json, Refused, minute_of, moment_of, paged
from .catalog import MODELS
from .hosts.machine import Load, Machine

Samples = Callable[[int], Sequence[float]]  # those taken in one minute, counted from the epoch
Key = tuple[str, str, Dimensions]

_STATS: dict[str, Callable[[list[float]], float]] = {
    "Average": fmean,
    "Maximum": max,
    "Minimum": min,
    "SampleCount": len,
    "Sum": sum,
}
_moment_of = lru_cache(maxsize=15 * 1440)(moment_of)


class Series(NamedTuple):
    samples: Samples
    step: int = 1  # minutes that one published point covers
    lag: int = 1  # minutes from its start until it can be read
    first: int = 0
    end: int = 10**9
    turns: Callable[[], Iterable[int]] | None = None  # the only minutes at which its samples change, if known


class CloudWatch:
    def __init__(self) -> None:
        self.series: dict[Key, Series] = {}
        self.alarms: dict[str, Json] = {}
        self.failing: set[str] = set()  # dimension values whose queries end in InternalError
        self.billed_reads = 0
        self.points_read = 0
        self.page_points = 100_800
        self._ringing: set[str] = set()
        self._of_host: dict[str, set[Key]] = {}  # by host
        self._put: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))

    def publish(self, namespace: str, name: str, dimensions: Mapping[str, str], series: Series) -> None:
        self.series[namespace, name, tuple(sorted(dimensions.items()))] = series

    def put(self, namespace: str, name: str, dimensions: Mapping[str, str], value: float) -> None:
        self._put[name][minute_of(now())].append(value)
        self.publish(namespace, name, dimensions, Series(lambda minute: self._put[name].get(minute, []), lag=0))

    def watch(self, machine: Machine) -> None:
        """Publishes what EC2 and the CloudWatch agent would. Call it again when the host's type has changed."""
        earlier = {key: self.series[key] for key in self._of_host.get(machine.id, ())}
        later = dict(_series_of(machine))
        self._of_host[machine.id] = earlier.keys() | later.keys()
        for key in self._of_host[machine.id]:
            self.series[key] = _joined(earlier.get(key), later.get(key), minute_of(now())) if earlier else later[key]

    def get_metric_data(self, request: Json) -> Json:
        queries = request["MetricDataQueries"]
        if len(queries) > 500 or not all(re.fullmatch(r"[a-z]\w*", query["Id"]) for query in queries):
            raise Refused("ValidationError", "At most 500 queries, whose ids begin with a small letter")
        start = minute_of(request["StartTime"])
        end = minute_of(request["EndTime"])
        first = request.get("NextToken", 0)
        if not first:
            self.billed_reads += len({_key(query["MetricStat"]["Metric"]) for query in queries})
        results: list[Json] = []
        room = self.page_points
        for number, query in list(enumerate(queries))[int(first) :]:
            if room <= 0:
                return {"MetricDataResults": results, "NextToken": str(number)}
            failed = any(value in self.failing for _, value in _key(query["MetricStat"]["Metric"])[2])
            points = {} if failed else self._points(query["MetricStat"], start, end + (request["EndTime"].second > 0))
            status = "InternalError" if failed else "Complete"
            room -= len(points)
            self.points_read += len(points)
            times = list(map(_moment_of, points))
            results.append({"Id": query["Id"], "StatusCode": status, "Timestamps": times, "Values": [*points.values()]})
        return {"MetricDataResults": results}

    def list_metrics(self, request: Json) -> Json:
        self.billed_reads += 1
        newest = minute_of(now()) - 15
        found = [
            {"Namespace": space, "MetricName": name, "Dimensions": [{"Name": n, "Value": v} for n, v in dimensions]}
            for (space, name, dimensions), series in self.series.items()
            if (space, name) == (request.get("Namespace", space), request.get("MetricName", name))
            and all(_has(dict(dimensions), wanted) for wanted in request.get("Dimensions", []))
            and any(map(series.samples, range(newest, newest - 14 * 1440, -10)))
        ]
        return paged("Metrics", found, request, most=500)

    def put_metric_alarm(self, request: Json) -> Json:
        period = _watched(request)[0]["Period"]
        if period * request["EvaluationPeriods"] > (7 if period >= 3600 else 1) * 86_400 or len(_watched(request)) > 10:
            raise Refused("ValidationError", "The alarm looks too far back, or at too many series")
        self.alarms[request["AlarmName"]] = request
        return {}

    def describe_alarms(self, request: Json) -> Json:
        with_prefix = (name for name in self.alarms if name.startswith(request["AlarmNamePrefix"]))
        names = request.get("AlarmNames") or with_prefix
        return paged("MetricAlarms", [self.alarms[name] for name in names if name in self.alarms], request, most=100)

    def delete_alarms(self, request: Json) -> Json:
        for name in request["AlarmNames"]:
            self.alarms.pop(name, None)
        return {}

    def newly_ringing(self) -> Iterator[str]:
        """The alarms on a low value that have just gone off."""
        for name, alarm in list(self.alarms.items()):
            if alarm["ComparisonOperator"] != "LessThanThreshold" or not self._is_low(alarm):
                self._ringing.discard(name)
            elif name not in self._ringing:
                self._ringing.add(name)
                yield name

    def _is_low(self, alarm: Json) -> bool:
        end = minute_of(now())
        periods = alarm["EvaluationPeriods"]
        read = [self._points(stat, end - periods * stat["Period"] // 60, end) for stat in _watched(alarm)]
        return all(len(points) == periods and max(points.values()) < alarm["Threshold"] for points in read)

    def _points(self, stat: Json, start: int, end: int) -> dict[int, float]:
        if not (series := self.series.get(_key(stat["Metric"]))):
            return {}
        width = stat["Period"] // 60
        buckets: dict[int, list[float]] = defaultdict(list)
        begin = max(start, series.first)
        end = min(end, series.end, minute_of(now()) - series.lag + 1)
        begin += -begin % series.step
        if series.turns and end - begin > 1440 and start % series.step == width % series.step == 0:
            end += -end % series.step
            edges = sorted({begin, end, *(minute for minute in series.turns() if begin < minute < end)})
            return _long_read(series.samples, edges, start, width, _STATS[stat["Stat"]])
        for first in range(begin, end, series.step):
            for minute in range(first, first + series.step):
                if samples := series.samples(minute):
                    buckets[first - (first - start) % width] += samples
        return {minute: float(_STATS[stat["Stat"]](samples)) for minute, samples in buckets.items()}


def _long_read(
    samples_of: Samples, edges: Sequence[int], start: int, width: int, stat: Callable[[list[float]], float]
) -> dict[int, float]:
    """Between two edges every minute is alike, so all whole periods there have the same value."""
    points: dict[int, float] = {}
    shared: dict[int, list[float]] = defaultdict(list)  # the periods that hold an edge
    for since, until in pairwise(edges):
        if samples := list(samples_of(since)):
            first = min(until, since + (start - since) % width)
            last = max(first, until - (until - start) % width)
            points |= dict.fromkeys(range(first, last, width), float(stat(samples * width)))
            for minute in (*range(since, first), *range(last, until)):
                shared[minute - (minute - start) % width] += samples
    if not shared:
        return points
    points |= {minute: float(stat(samples)) for minute, samples in shared.items()}
    return dict(sorted(points.items()))


def _key(metric: Json) -> Key:
    return metric["Namespace"], metric["MetricName"], dimensions_of(metric.get("Dimensions", []))


def _has(dimensions: dict[str, str], wanted: Json) -> bool:
    return wanted["Name"] in dimensions and wanted.get("Value") in (None, dimensions[wanted["Name"]])


def _watched(alarm: Json) -> list[Json]:
    several = [query["MetricStat"] for query in alarm.get("Metrics", []) if "MetricStat" in query]
    return several or [{"Metric": alarm, "Period": alarm["Period"], "Stat": alarm["Statistic"]}]


def _joined(earlier: Series | None, later: Series | None, change: int) -> Series:
    """The host is down at the change itself, so that is no turn."""
    before, after = (series.samples if series else lambda _: () for series in (earlier, later))
    either = later or earlier
    assert either
    return either._replace(samples=lambda minute: before(minute) if minute < change else after(minute))


def _series_of(machine: Machine) -> Iterator[tuple[Key, Series]]:
    model = MODELS[machine.type]
    host = (("InstanceId", machine.id),)
    basic: dict[str, Callable[[Load], float | None]] = {
        "CPUUtilization": lambda load: None if load.cores is None else 100 * load.cores / model.vcpus,
        "NetworkIn": lambda load: load.network * 30e6,
        "NetworkOut": lambda load: load.network * 30e6,
        "EBSWriteBytes": lambda load: load.disk * 60e6,
    }
    for name, read in basic.items():
        yield ("AWS/EC2", name, host), Series(_host_samples(machine, read), step=5, lag=8, turns=machine.turns)
    checks = _host_samples(machine, lambda load: load.is_impaired)
    yield ("AWS/EC2", "StatusCheckFailed", host), Series(checks, turns=machine.turns)
    layouts: dict[str, list[tuple[Dimensions, range]]] = {
        "rollup": [(host, range(model.gpus))],
        "per-gpu": [((*host, ("index", str(n)), ("name", model.card)), range(n, n + 1)) for n in range(model.gpus)],
    }
    for dimensions, cards in layouts.get(machine.layout, []) if model.gpus else []:
        for name in (UTILIZATION, MEMORY_TRAFFIC, MEMORY_USED):
            yield ("CWAgent", name, dimensions), Series(_card_samples(machine, name, cards), turns=machine.turns)


def _host_samples(machine: Machine, read: Callable[[Load], float | None]) -> Samples:
    return lambda minute: [value] if (load := machine.load(minute)) and (value := read(load)) is not None else []


def _card_samples(machine: Machine, name: str, cards: range) -> Samples:
    card_mib = MODELS[machine.type].card_mib

    def reading(load: Load, index: int, percent: float) -> float:
        if name == MEMORY_TRAFFIC:
            return percent / 2 if load.memory_traffic is None else load.memory_traffic
        if name == MEMORY_USED:
            if isinstance(load.memory_mb, tuple):
                return load.memory_mb[index]
            usual = card_mib * 0.8 if percent else 0
            return usual if load.memory_mb is None else load.memory_mb
        return percent

    def samples(minute: int) -> list[float]:
        load = machine.load(minute)
        if not load or (machine.has_mig and name != MEMORY_USED):
            return []
        return [reading(load, index, percent) for index in cards if (percent := load.card(index)) is not None]

    return samples
