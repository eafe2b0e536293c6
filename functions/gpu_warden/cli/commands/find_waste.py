"""The commands that need no stack."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ..options import (
    AsCsv,
    AsJson,
    By,
    Html,
    Place,
    Repeated,
    Selection,
    SettingsPath,
    Since,
    formats,
    many_places,
    one_place,
    with_options,
)

commands = Typer()


@commands.command()
def demo(full: Annotated[bool, Option("--full", help="Show every step and every Slack message.")] = False) -> None:
    """Watch it work for one night in a simulated account."""
    from ..demo import show_demo

    show_demo(full=full)


@commands.command()
@with_options(many_places, demo=True)
def audit(
    selection: Selection,
    by: Annotated[str | None, Option(metavar="TAG", help="Group spend by this tag's value. Default: team.")] = None,
    require: Annotated[
        Repeated, Option(metavar="TAG", help="List resources that lack this tag. Default: team.")
    ] = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    html: Html = None,
    org: Annotated[
        str | None, Option(metavar="ROLE", help="Read each account of the organisation as this role.")
    ] = None,
) -> None:
    """Find last week's GPU waste, and what to do about it."""
    from ..audit import AuditOptions, show_audit

    required = [*([by] if by else []), *(require or [])] or ["team"]
    wanted = AuditOptions(by=by or "team", required=required, formats=formats(as_json, as_csv, html))
    sys.exit(show_audit(selection, org, wanted))


@commands.command()
@with_options(one_place, demo=True)
def workloads(
    place: Place,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="Default: the one that kubectl uses.")] = None,
    context: Annotated[str | None, Option(metavar="NAME", help="Default: the current one.")] = None,
    prometheus: Annotated[
        str | None,
        Option(metavar="URL", help="One with dcgm-exporter's metrics, or an Amazon workspace's id."),
    ] = None,
    by: Annotated[str, Option(metavar="namespace|LABEL", help="Group cost and use by this.")] = "namespace",
    as_json: AsJson = False,
    config: SettingsPath = None,
) -> None:
    """Show who holds and who uses a Kubernetes cluster's GPUs."""
    from ..workloads import show_workloads
    from ..workloads_input import Source

    source = Source(place=place, kubeconfig=kubeconfig, context=context, prometheus=prometheus, config=config)
    sys.exit(show_workloads(source, by, as_json))


@commands.command()
@with_options(many_places, demo=True)
def jobs(
    selection: Selection,
    since: Since = "30d",
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Find jobs that fail, run too long or hardly use their GPUs."""
    from ..jobs import show_jobs

    sys.exit(show_jobs(selection, since, by, as_json))


@commands.command()
@with_options(one_place, demo=True)
def backtest(
    place: Place,
    more_logs: Annotated[list[Path] | None, Argument(metavar="FILE", help="More logs.")] = None,
    log: Annotated[
        list[Path] | None, Option(metavar="FILE", help="CSV from nvidia-smi. One file for each host.")
    ] = None,
    idle_after: Annotated[list[str] | None, Option(metavar="WINDOW", help="Default: 15m, 30m, 1h and 2h.")] = None,
    hourly: Annotated[
        float | None, Option(min=0, max=100_000, metavar="USD", help="What each logged host costs per hour.")
    ] = None,
    as_json: AsJson = False,
    config: SettingsPath = None,
) -> None:
    """Show what it would have stopped, from past metrics or logs."""
    from ..backtest import Source, show_backtest

    source = Source(place, [*(log or []), *(more_logs or [])], hourly)
    show_backtest(source, idle_after or [], config, as_json)


@commands.command()
@with_options(one_place, demo=True)
def plan(
    place: Place,
    params: Annotated[str | None, Option(metavar="COUNT", help="The model's parameters, such as 7B.")] = None,
    gpu_hours: Annotated[
        str | None, Option(metavar="HOURS", help="How much work the run is, on the --reference GPU.")
    ] = None,
    reference: Annotated[str, Option(metavar="CARD", help="The GPU model that --gpu-hours is for.")] = "A100",
    precision: Annotated[str, Option(metavar="WORD", help="fp32, bf16, fp16, fp8, int8 or int4.")] = "bf16",
    method: Annotated[str, Option(metavar="WORD", help="full, lora or inference.")] = "full",
    utilisation: Annotated[
        str, Option("--utilisation", "--utilization", metavar="SHARE", help="How busy the GPUs are.")
    ] = "70%",
    scaling_efficiency: Annotated[
        str, Option(metavar="SHARE", help="The speed-up, divided by the number of GPUs.")
    ] = "80%",
    deadline: Annotated[str | None, Option(metavar="WHEN", help="A duration such as 3d, or a date in UTC.")] = None,
    requests_per_day: Annotated[str | None, Option(metavar="COUNT", help="Compare ways of serving it too.")] = None,
    seconds_per_request: Annotated[
        str, Option(metavar="SECONDS", help="How long one request keeps one --reference GPU busy.")
    ] = "1",
    hours: Annotated[str, Option(metavar="TEXT", help="When the requests come.")] = "daily 08:00-20:00",
    as_json: AsJson = False,
) -> None:
    """Compare instance types and prices for a training run."""
    from ..plan import show_plan
    from ..plan_input import PlanOptions

    typed = PlanOptions(
        params=params,
        gpu_hours=gpu_hours,
        reference=reference,
        precision=precision,
        method=method,
        utilisation=utilisation,
        scaling_efficiency=scaling_efficiency,
        deadline=deadline,
        requests_per_day=requests_per_day,
        seconds_per_request=seconds_per_request,
        hours=hours,
    )
    show_plan(place, typed, as_json)
