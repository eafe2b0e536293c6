"""The `plan` command and its options."""

from typing import Annotated

from typer import Option, Typer

from .options import AsJson, Place, one_place, with_options

for_planning = Typer()


@for_planning.command()
@with_options(one_place, demo=True)
def plan(
    place: Place,
    params: Annotated[str | None, Option(metavar="COUNT", help="The model's parameters, such as 7B.")] = None,
    gpu_hours: Annotated[
        str | None, Option(metavar="HOURS", help="The run's useful work, on the reference card.")
    ] = None,
    reference: Annotated[str, Option(metavar="CARD", help="The card that those hours are on.")] = "A100",
    precision: Annotated[str, Option(metavar="WORD", help="fp32, bf16, fp16, fp8, int8 or int4.")] = "bf16",
    method: Annotated[str, Option(metavar="WORD", help="full, lora or inference.")] = "full",
    utilisation: Annotated[
        str, Option("--utilisation", "--utilization", metavar="SHARE", help="How busy the GPUs are.")
    ] = "70%",
    scaling_efficiency: Annotated[str, Option(metavar="SHARE", help="The speed-up, divided by the GPUs.")] = "80%",
    deadline: Annotated[str | None, Option(metavar="WHEN", help="A duration such as 3d, or a date in UTC.")] = None,
    requests_per_day: Annotated[str | None, Option(metavar="COUNT", help="Compare ways of serving it too.")] = None,
    seconds_per_request: Annotated[str, Option(metavar="SECONDS", help="Of one reference card.")] = "1",
    hours: Annotated[str, Option(metavar="TEXT", help="When the requests come.")] = "daily 08:00-20:00",
    as_json: AsJson = False,
) -> None:
    """Work out what to rent for a run. Read-only; needs no stack."""
    from .plan import show_plan
    from .plan_input import Typed

    typed = Typed(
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
