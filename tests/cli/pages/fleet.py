"""Both pages for 200 resources in three accounts. What AWS would have given is made up, and the rest is the product."""

from contextlib import nullcontext
from datetime import UTC, datetime
from random import Random
from unittest.mock import patch

from gpu_warden.cli.accounts.destinations import Location
from gpu_warden.cli.accounts.targets import Answers
from gpu_warden.cli.find_waste import audit
from gpu_warden.cli.input.options import Formats, Selection
from gpu_warden.cli.reports import showback
from gpu_warden.core.money.audit import Audit, Disks, Line, Remedy
from gpu_warden.core.money.storage import StorageLine
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY
from gpu_warden.kinds.job.rules.summary import Summary
from gpu_warden.operations.jobs import JobReport
from gpu_warden.operations.showback.model import Charged, Charges, Showback

END = datetime(2027, 1, 12, 10, tzinfo=UTC)
MONTH = (datetime(2026, 12, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC))
PLACES = [
    Location("111111111111", "us-east-1", "platform"),
    Location("222222222222", "ap-southeast-2", "applied-research-production"),
    Location("333333333333", "eu-west-1", "product"),
]
TEAMS = ["vision", "speech", "foundation_models_pretraining_infrastructure", "<i>search</i>", ""]
LONG_NAME = "llm_pretraining_ablation_mixture_of_experts_long_context_worker_"
ACTION = "Tag it gpu-warden:role = dev, and it will be stopped after an hour of idleness, with a warning."
MINUTES = [900, 4020, 35, 12_000]
STOPPED_DAYS = [45, 400, 31]


def _resource(number):
    place = PLACES[number % 3]
    name = f"{LONG_NAME}{number}" if number % 4 == 0 else f"box-{number}"
    owner = f"alexandria.montgomery-{number}@research.example.com" if number % 7 != 6 else ""
    hourly = None if number % 50 == 49 else 98.32 if number == 0 else Random(number).uniform(0.5, 55)
    return Resource(
        id=f"i-{number:017x}",
        name=name,
        type="p5en.48xlarge" if number % 2 else "g5.xlarge",
        hourly=hourly,
        tags={"team": TEAMS[number % 5], "owner": owner},
        account=place.account,
        region=place.region,
    )


RESOURCES = [_resource(number) for number in range(200)]
UNMEASURED = RESOURCES[9::20]


def _percent(resource):
    return None if resource in UNMEASURED else 0 if resource is RESOURCES[0] else Random(resource.id).uniform(1, 99)


def _line(resource):
    """Each has a first day with no reading."""
    percent = _percent(resource)
    cost = resource.hourly and resource.hourly * 730
    is_advised = percent is not None and percent < 15
    saving = cost and cost * 0.8
    return Line(
        resource=resource,
        kind="host",
        usage_type="",
        gpus=8,
        percent=percent,
        p95=percent,
        peak_memory_mb=percent and percent * 800,
        cost=cost,
        waste=None,
        effective_gpu_hour=resource.hourly / 8 / percent * 100 if percent and cost else None,
        per_thousand_requests=None,
        hours_tag="",
        uptimes=(),
        hours=168,
        to_month=730 / 168,
        has_short_history=False,
        is_gone=False,
        remedy=Remedy("idle dev host", "Its GPUs hardly work.", ACTION, saving) if is_advised else Remedy("in use", ""),
        hourly_percent=[None] * 24 + [percent and percent * (hour % 24 < 16) for hour in range(144)],
        measured_gpu_hours=0 if percent is None else 1152,
        idle_gpu_hours=0 if percent is None else 11.52 * (100 - percent),
    )


def _task(number, minutes):
    return Summary(
        resource=Resource(
            f"task/sagemaker/{number}", f"{LONG_NAME}fit{number}", account=PLACES[0].account, region=PLACES[0].region
        ),
        runs=3,
        attempts=3,
        dollars=713.63 * (number + 1),
        unpriced_attempts=number % 2,
        is_upper_limit=False,
        billed_gpu_hours=minutes / 20,
        useful_gpu_hours=minutes / 30,
        p50_minutes=minutes,
        p95_minutes=minutes,
        max_minutes=minutes,
        long_run_percent=None,
        findings=(),
    )


def _charges(number, resource):
    """The first of each account have ranges with one low end, and one effective cost is a credit."""
    percent = _percent(resource)
    cost = (resource.hourly or 0) * 744
    return Charges(
        hours=744,
        gpu_hours=5952,
        idle_gpu_hours=0 if percent is None else 59.52 * (100 - percent),
        unmeasured_gpu_hours=5952 if percent is None else 0,
        unpriced_hours=0 if cost else 744,
        amortised_hours=744 if cost else 0,
        list_cost=cost,
        effective_cost=-713.63 if number == 1 else cost * 0.7,
        avoided_low=0 if number < 30 else cost / 9,
        avoided_high=cost / 3,
    )


def _storage(resource):
    return StorageLine(
        resource=resource,
        pattern="old snapshot",
        gigabytes=25_000,
        cost=1250,
        saving=937.5,
        cost_is_upper_bound=True,
        saving_is_upper_bound=True,
        evidence="It was taken long ago.",
        action="Archive it.",
        command=f"aws ec2 modify-snapshot-tier --snapshot-id {LONG_NAME} --storage-tier archive",
    )


def _audit(place):
    lines = [_line(resource) for resource in RESOURCES if resource.account == place.account]
    stopped_at = END - STOPPED_DAYS[PLACES.index(place)] * DAY
    tasks = [_task(*pair) for pair in enumerate(MINUTES)] if place is PLACES[0] else []
    disks = [Disks(lines[0].resource, stopped_at, 16_000, 1280)]
    return Audit(END, lines, disks, storage=[_storage(lines[0].resource)]), JobReport(tasks, [])


def _showback(place, unknown_rate_hours):
    here = [pair for pair in enumerate(RESOURCES) if pair[1].account == place.account]
    committed = Charges(unknown_rate_hours=unknown_rate_hours)
    charges = {Charged.of(resource, "team"): _charges(number, resource) + committed for number, resource in here}
    return MONTH[0].date(), Showback(start=MONTH[0], end=MONTH[1], charges=charges, breaks={})


def write_pages(folder):
    audits = Answers({place: _audit(place) for place in PLACES}, is_many=True)
    with patch.object(audit, "each_auditor", return_value=audits):
        audit.show_audit(Selection(), None, "team", [], Formats(html=folder / "audit.html"))
    for name, unknown_rate_hours in (("showback", 0), ("committed", 744)):
        showbacks = Answers({place: _showback(place, unknown_rate_hours) for place in PLACES}, is_many=True)
        with patch.object(showback, "each_stack", return_value=nullcontext(showbacks)):
            showback.show_showback(Selection(), "2026-12", "team", Formats(html=folder / f"{name}.html"))
