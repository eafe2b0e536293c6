"""The commands that prevent a stop, or undo one."""

import sys
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from gpu_warden.core.parsing import Unreadable

from ..input.options import (
    AsJson,
    Place,
    Repeated,
    ResourceName,
    Selection,
    Via,
    many_places,
    narrowed_to,
    one_place,
    with_options,
)

commands = Typer()

Only = Annotated[
    Repeated,
    Option(metavar="KIND", help="hosts, groups, endpoints, notebooks, jobs or workloads. Repeat it for several."),
]
_WAYS = "ssm: through Session Manager. direct: to its public address, or else its private one."
ViaOption = Annotated[Via, Option(case_sensitive=False, help=_WAYS)]


@commands.command()
@with_options(many_places)
def snooze(
    selection: Selection,
    resource: ResourceName,
    duration: Annotated[list[str], Argument(metavar="DURATION", help="Such as 4h, up to 7d. 0m ends a snooze.")],
) -> None:
    """Prevent stops of one resource for a while."""
    from .requests import set_snooze

    sys.exit(set_snooze(selection, resource, " ".join(duration)))


@commands.command()
@with_options(many_places)
def start(
    selection: Selection,
    name: Annotated[str | None, Argument(metavar="NAME", help="A host, endpoint, group or workload.")] = None,
    stopped_since: Annotated[
        str | None, Option(metavar="WHEN", help="Start all that gpu-warden stopped in this time, such as 2h.")
    ] = None,
    as_type: Annotated[str, Option("--type", metavar="TYPE", help="Start a host as this type, for one run.")] = "",
    wait: Annotated[str, Option(metavar="DURATION", help="How long to keep trying.")] = "15m",
    yes: Annotated[bool, Option("--yes", "-y", help="With --stopped-since: do not ask.")] = False,
) -> None:
    """Start a host, or bring back whatever else was stopped."""
    from .start import start_one, undo_stops

    if name is not None and stopped_since is None:
        start_one(selection, name, wait, _instance_type(as_type) if as_type else "")
    elif as_type:
        raise BadParameter("--type is for one host, by its name.")
    elif name is None and stopped_since is not None:
        sys.exit(undo_stops(selection, stopped_since, wait, yes=yes))
    else:
        raise BadParameter("give either a name or --stopped-since.")


@commands.command()
@with_options(many_places)
def resize(
    selection: Selection,
    name: Annotated[str, Argument(metavar="NAME", help="The host's name or id.")],
    instance_type: Annotated[str, Argument(metavar="TYPE", help="Such as g6e.xlarge.")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Change a host's type, now or at its next stop."""
    from .resize import resize_host

    resize_host(selection, name, _instance_type(instance_type), yes=yes)


def _instance_type(text: str) -> str:
    from gpu_warden.core.tags import parse_instance_type

    try:
        return parse_instance_type(text)
    except Unreadable as cause:
        raise BadParameter(f"{cause}. An example: g5.xlarge") from None


@commands.command()
@with_options(one_place)
def restore(
    place: Place,
    resource: Annotated[str, Argument(metavar="ID", help="The terminated host's id or name.")],
    as_type: Annotated[str, Option("--type", metavar="TYPE", help="Launch it as another type.")] = "",
    subnet: Annotated[str, Option(metavar="ID", help="Launch it in another subnet of its VPC.")] = "",
    as_json: AsJson = False,
) -> None:
    """Launch a terminated training host from its snapshots."""
    from .requests import relaunch

    subnet = subnet.strip().lower()
    if subnet and not subnet.startswith("subnet-"):
        raise BadParameter("--subnet takes a subnet's id, such as subnet-0a1b2c3d.")
    relaunch(place, resource, as_json, _instance_type(as_type) if as_type else "", subnet)


@commands.command("delete-snapshots")
@with_options(one_place)
def delete_snapshots(
    place: Place,
    resource: Annotated[str, Argument(metavar="ID", help="The host's id, or a terminated host's name.")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete the snapshots that gpu-warden made of a host."""
    from .requests import discard_snapshots

    discard_snapshots(place, resource, yes=yes)


@commands.command("ssh-config")
@with_options(one_place)
def ssh_config(
    place: Place,
    names: Annotated[Repeated, Argument(metavar="NAME", help="Default: your own dev hosts.")] = None,
    owner: Annotated[
        str | None, Option(metavar="WHO", help="Only hosts with this owner tag. Default: your name in AWS.")
    ] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Log in as this user, such as ubuntu.")] = None,
    via: ViaOption = Via.SSM,
) -> None:
    """Print ssh settings that start a host when you connect."""
    from .ssh_config import print_ssh_config

    print_ssh_config(place, names or [], owner=owner, user=user, via=via)


@commands.command("ssh-proxy", hidden=True)
@with_options(one_place)
def ssh_proxy(place: Place, host: str, port: int, via: ViaOption = Via.SSM) -> None:
    """The ProxyCommand of the block that ssh-config prints."""
    from .ssh_proxy import connect

    connect(place, host, port, via)


@commands.command()
@with_options(many_places)
def pause(
    selection: Selection,
    duration: Annotated[Repeated, Argument(metavar="DURATION", help="Such as 2h. Default: until resume.")] = None,
    only: Only = None,
) -> None:
    """Pause all actions of gpu-warden.

    Endpoints return to their own autoscaling.
    """
    from .requests import begin_pause

    sys.exit(begin_pause(selection, " ".join(duration or ()), narrowed_to(only, "--only")))


@commands.command()
@with_options(many_places)
def resume(selection: Selection, only: Only = None) -> None:
    """End a pause. Every stop then needs a new warning."""
    from .requests import end_pause

    sys.exit(end_pause(selection, narrowed_to(only, "--only")))
