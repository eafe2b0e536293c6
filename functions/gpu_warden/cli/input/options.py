"""The options that several commands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, BadParameter, Option

from gpu_warden.core.parsing import Unreadable

Command = Callable[..., None]
Repeated = list[str] | None

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, Option("--csv", help="Print CSV.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write one self-contained page.")]
Demo = Annotated[bool, Option("--demo", help="Use a simulated account instead of AWS.")]
Since = Annotated[str, Option(metavar="WHEN", help="A duration such as 30d, or a date such as 2027-01-01.")]
By = Annotated[str | None, Option(metavar="TAG", help="Group by this tag's value.")]
ResourceName = Annotated[
    str, Argument(metavar="ID", help="An id, or the name of a host, group, endpoint, notebook, job or workload.")
]
SettingsPath = Annotated[
    Path | None,
    Option(
        "--config", metavar="FILE", envvar="GPU_WARDEN_CONFIG", help="Settings. Default: ./gpu-warden.toml, if there."
    ),
]


class Via(StrEnum):
    """How ssh reaches a host."""

    SSM = "ssm"
    DIRECT = "direct"  # its public address, if it has one
    PRIVATE = "private"


class Place(NamedTuple):
    """One account and region. What is None comes from the environment."""

    profile: str | None = None
    region: str | None = None
    demo: bool = False


class Selection(NamedTuple):
    """Any number of accounts and regions."""

    profiles: Sequence[str] = ()
    regions: Sequence[str] = ()
    all_targets: bool = False
    targets: Sequence[str] = ()
    config: Path | None = None
    demo: bool = False

    @property
    def names_targets(self) -> bool:
        return self.all_targets or bool(self.targets)

    @property
    def is_many(self) -> bool:
        return not self.demo and (self.names_targets or len(self.profiles) > 1 or len(self.regions) > 1)


class PlanOptions(NamedTuple):
    params: Annotated[str | None, Option(metavar="COUNT", help="The model's parameters: 7B, 8x7B or 30B-A3B.")] = None
    gpu_hours: Annotated[
        str | None, Option(metavar="HOURS", help="How much work the run is, on the --reference GPU.")
    ] = None
    reference: Annotated[str, Option(metavar="CARD", help="The GPU model that --gpu-hours is for.")] = "A100"
    precision: Annotated[str, Option(metavar="WORD", help="fp32, bf16, fp16, fp8, int8 or int4.")] = "bf16"
    method: Annotated[str, Option(metavar="WORD", help="full, lora or inference.")] = "full"
    utilisation: Annotated[
        str, Option("--utilisation", "--utilization", metavar="SHARE", help="How busy the GPUs are.")
    ] = "70%"
    scaling_efficiency: Annotated[str, Option(metavar="SHARE", help="The speed-up, divided by the number of GPUs.")] = (
        "80%"
    )
    deadline: Annotated[str | None, Option(metavar="WHEN", help="A duration such as 3d, or a date in UTC.")] = None
    requests_per_day: Annotated[str | None, Option(metavar="COUNT", help="Compare ways of serving it too.")] = None
    seconds_per_request: Annotated[
        str, Option(metavar="SECONDS", help="How long one request keeps one --reference GPU busy.")
    ] = "1"
    hours: Annotated[str, Option(metavar="TEXT", help="When the requests come.")] = "daily 08:00-20:00"
    as_json: AsJson = False


@dataclass(frozen=True)
class Formats:
    as_json: bool = False
    as_csv: bool = False
    html: Path | None = None

    def __post_init__(self) -> None:
        if self.as_json and self.as_csv:
            raise Unreadable("--json and --csv both print, so give only one.")


def one_place(
    profile: Annotated[Repeated, Option(metavar="NAME", help="The AWS profile.")] = None,
    region: Annotated[Repeated, Option(metavar="NAME", help="The AWS region.")] = None,
    demo: Demo = False,
) -> Place:
    for flag, given in (("--profile", set(profile or ())), ("--region", listed(region))):
        if len(given) > 1:
            raise BadParameter("this command takes only one. Run it once for each.", param_hint=flag)
    return Place(profile=profile[0] if profile else None, region=next(iter(listed(region)), None), demo=demo)


def many_places(
    all_targets: Annotated[bool, Option("--all", help="Every account and region in the settings.")] = False,
    target: Annotated[Repeated, Option(metavar="NAME", help="A target's name or account id. Repeat it.")] = None,
    config: SettingsPath = None,
    profile: Annotated[Repeated, Option(metavar="NAME", help="The AWS profile. Repeat it for several.")] = None,
    region: Annotated[Repeated, Option(metavar="NAME", help="Repeat it, or list several with commas.")] = None,
    demo: Demo = False,
) -> Selection:
    if all_targets and target is not None:
        raise BadParameter("give it or --target, not both.", param_hint="--all")
    if demo and (all_targets or target):
        raise BadParameter("it has one account, so it takes neither --all nor --target.", param_hint="--demo")
    return Selection(
        profiles=list(dict.fromkeys(profile or ())),
        regions=listed(region),
        all_targets=all_targets,
        targets=narrowed_to(target, "--target"),
        config=config,
        demo=demo,
    )


def listed(values: Repeated) -> list[str]:
    """Returns the words of an option that may be repeated, or hold a list with commas."""
    return list(dict.fromkeys(",".join(values or ()).lower().replace(",", " ").split()))


def narrowed_to(values: Repeated, flag: str) -> list[str]:
    """Lists an option whose absence means everything, which an empty shell variable must not come to mean."""
    if values is not None and not listed(values):
        raise BadParameter("it is empty.", param_hint=flag)
    return listed(values)


def with_options(build: Callable[..., object], *, demo: bool = False) -> Callable[[Command], Command]:
    """Gives a command the options of `build`. The command's first free parameter receives what that returns."""
    shared = [parameter for parameter in signature(build).parameters.values() if demo or parameter.name != "demo"]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(*built: object, **given: Any) -> None:
            command(build(**{parameter.name: given.pop(parameter.name) for parameter in shared}), *built, **given)

        _, *own = signature(command).parameters.values()
        parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in (*own, *shared)]
        run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
