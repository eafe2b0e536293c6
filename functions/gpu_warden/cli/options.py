"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

Profile = Annotated[str | None, Option("--profile", metavar="NAME", help="The AWS profile.")]
Region = Annotated[str | None, Option("--region", metavar="NAME", help="The AWS region.")]
Regions = Annotated[
    list[str] | None, Option("--region", metavar="NAME", help="Repeat it, or list several with commas.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Demo = Annotated[bool, Option("--demo", help="Use a simulated account instead of AWS.")]
Since = Annotated[str, Option(metavar="WHEN", help="A duration such as 30d, or a date such as 2027-01-01.")]
By = Annotated[str | None, Option(metavar="TAG", help="Group by this tag's value.")]
ResourceName = Annotated[
    str, Argument(metavar="ID", help="An instance id, or the name of a host, endpoint, notebook or job.")
]
SettingsPath = Annotated[
    Path | None,
    Option(
        "--config", metavar="FILE", envvar="GPU_WARDEN_CONFIG", help="Settings. Default: ./gpu-warden.toml, if there."
    ),
]


class Place(NamedTuple):
    profile: str | None = None
    region: str | None = None
    demo: bool = False
