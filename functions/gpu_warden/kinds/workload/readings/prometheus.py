"""Queries to any Prometheus-compatible API, for series that belong to pods."""

import json
import re
import time
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from math import inf, isfinite
from typing import NamedTuple
from urllib.parse import urlencode

import httpx2
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from gpu_warden.aws.clients import FAILURES, ODD_REPLY, Clients, Json
from gpu_warden.core.facts.signals import Point
from gpu_warden.core.settings.clusters import workspace_of

from ..cluster_api.api import cause_of
from ..cluster_api.eks import credentials_of, host_of
from ..model.facts import Broken, Link, PodName

QUERY_SECONDS = 60
# Where Prometheus does not honour an exporter's labels, `pod` is the exporter and `exported_pod` the one we want.
# A pod then has a row for each exporter that reported it. `label_replace` could join them, but is slow over a range.
POD = "namespace, pod, exported_namespace, exported_pod"
_ONLY_A_HINT = "PromQL info:"  # such as that a counter's name lacks _total, as Triton's does
_FIX = "Check the Prometheus address, and that it can be reached from where gpu-warden runs."
_FIX_MANAGED = "Check the workspace's id and region, and that aps:QueryMetrics is allowed on it."


class Row(NamedTuple):
    part: str
    pod: PodName
    labels: Mapping[str, str]
    points: list[Point]


Parts = dict[str, list[Row]]  # those of one pod, by their part


def by_pod(expression: str, *labels: str) -> str:
    """The highest value for each pod and set of these labels, so that a target scraped twice counts once."""
    return f"max by ({', '.join([POD, *labels])}) ({expression})"


def in_parts(**parts: str) -> str:
    """Several expressions as one query."""
    return " or ".join(f'label_replace({query}, "part", "{name}", "", "")' for name, query in parts.items())


def span(length: timedelta) -> str:
    return f"{length.total_seconds():.0f}s"


class Prometheus:
    def __init__(self, address: str, labels: Mapping[str, str], clients: Clients | None, seconds: float = inf) -> None:
        """`labels` pick one cluster's series. Only Amazon Managed Prometheus needs `clients`.

        `seconds` are for all queries together, so that a slow Prometheus does not keep workloads from being woken.
        """
        self._ends = time.monotonic() + seconds
        self._workspace = workspace_of(address)
        if clients and self._workspace and not self._workspace.region:
            address = f"https://{host_of('aps-workspaces', clients.region)}/workspaces/{address}"
        self._url = address
        self._clients = clients
        self._matchers = [f"{name}={json.dumps(text, ensure_ascii=False)}" for name, text in labels.items()]

    def select(self, metric: str, *matchers: str) -> str:
        return f"{metric}{{{', '.join([*matchers, *self._matchers])}}}"

    def at(self, query: str, moment: datetime) -> list[Row]:
        return self._ask("query", {"query": query, "time": int(moment.timestamp())}, step=timedelta(), part="")

    def over(
        self, query: str, start: datetime, end: datetime, step: timedelta, part: str, without: Collection[PodName] = ()
    ) -> list[Row]:
        """Each point is dated at the start of the step that it sums up. `part` is for rows that name none."""
        form = {"query": query, "start": int(start.timestamp()), "end": int(end.timestamp()), "step": span(step)}
        return self._ask("query_range", form, step, part, without)

    def _ask(self, path: str, form: Json, step: timedelta, part: str, without: Collection[PodName] = ()) -> list[Row]:
        try:
            answer = self._post(f"{self._url}/api/v1/{path}", urlencode(form))
        except (httpx2.HTTPError, httpx2.InvalidURL, *FAILURES) as error:
            raise self._broken(f"did not answer: {cause_of(error)}") from None
        try:
            body = answer.json()
            if not answer.is_success or body["status"] != "success":
                raise self._broken(f"refused a query (status {answer.status_code}): {_complaint(body)}")
            body["warnings"] = [text for text in body.get("warnings") or () if not text.startswith(_ONLY_A_HINT)]
            if body.get("isPartial") or body["warnings"]:  # a part that is missing may be the busy one
                raise self._broken(f"gave only a part of its answer: {_complaint(body)}")
            moment = cache(lambda seconds: datetime.fromtimestamp(seconds, UTC) - step)
            wanted = (series for series in body["data"]["result"] if _pod_of(series["metric"]) not in without)
            return [_row(series, moment, part) for series in wanted]
        except ODD_REPLY:
            raise self._broken(f"gave an answer that is not a query's result (status {answer.status_code})") from None

    def _post(self, url: str, body: str) -> httpx2.Response:
        request = AWSRequest("POST", url, headers={"Content-Type": "application/x-www-form-urlencoded"}, data=body)
        if self._workspace and self._clients:
            region = self._workspace.region or self._clients.region
            SigV4Auth(credentials_of(self._clients), "aps", region).add_auth(request)
        if (left := min(QUERY_SECONDS, self._ends - time.monotonic())) <= 0:
            raise httpx2.TimeoutException("it is too slow")
        timeout = httpx2.Timeout(left, connect=min(5, left))
        return httpx2.post(url, content=body, headers=dict(request.headers), timeout=timeout)

    def _broken(self, what: str) -> Broken:
        without_password = re.sub(r"//.*@", "//", self._url)
        fix = _FIX_MANAGED if self._workspace else _FIX
        return Broken(Link.READINGS, f"Prometheus at {without_password} {what}.", fix)


def _complaint(body: Json) -> str:
    return str(body.get("error") or body.get("message") or body.get("warnings") or "no reason given")[:200].rstrip(".")


def _pod_of(labels: Mapping[str, str]) -> PodName:
    return PodName(*(labels.get(f"exported_{key}") or labels.get(key, "") for key in ("namespace", "pod")))


def _row(series: Json, moment: Callable[[float], datetime], part: str) -> Row:
    labels = series["metric"]
    labels |= {key.removeprefix("exported_"): text for key, text in labels.items() if key.startswith("exported_")}
    pairs = series.get("values") or [series["value"]]
    # NaN is above no threshold, so it would read as quiet.
    points = [Point(moment(seconds), value) for seconds, text in pairs if isfinite(value := float(text))]
    return Row(labels.get("part", part), _pod_of(labels), labels, points)
