"""The commands for getting back to a host, and those used on it. As in `main`, each imports its own work."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from .options import AsJson, Place, Repeated, Selection, SettingsPath, Via, many_places, one_place, with_options

for_researchers = Typer()

ViaOption = Annotated[
    Via,
    Option(
        case_sensitive=False,
        help="ssm: through Session Manager. direct: to its public address, or else its private one.",
    ),
]


@for_researchers.command()
@with_options(many_places)
def start(
    selection: Selection,
    name: Annotated[str | None, Argument(metavar="NAME", help="The name or id of a host or a workload.")] = None,
    stopped_since: Annotated[
        str | None, Option(metavar="WHEN", help="Instead: all that gpu-warden stopped in this time, such as 2h.")
    ] = None,
    wait: Annotated[str, Option(metavar="DURATION", help="How long to keep trying.")] = "15m",
    yes: Annotated[bool, Option("--yes", "-y", help="With --stopped-since: do not ask.")] = False,
) -> None:
    """Start a host and print its address, or wake a parked workload."""
    from .start import start_one, undo_stops

    if name is not None and stopped_since is None:
        start_one(selection, name, wait)
    elif name is None and stopped_since is not None:
        sys.exit(undo_stops(selection, stopped_since, wait, yes=yes))
    else:
        raise BadParameter("give either a name or --stopped-since.")


@for_researchers.command("ssh-config")
@with_options(one_place)
def ssh_config(
    place: Place,
    names: Annotated[Repeated, Argument(metavar="[NAME]...", help="Default: every dev host.")] = None,
    owner: Annotated[str | None, Option(metavar="WHO", help="Only the dev hosts with this owner tag.")] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Log in as this user, such as ubuntu.")] = None,
    via: ViaOption = Via.SSM,
) -> None:
    """Print a block with which ssh, scp and VS Code start a stopped host."""
    from .ssh_config import print_ssh_config

    print_ssh_config(place, names or [], owner=owner, user=user, via=via)


@for_researchers.command("ssh-proxy", hidden=True)
@with_options(one_place)
def ssh_proxy(place: Place, host: str, port: int, via: ViaOption = Via.SSM) -> None:
    """The ProxyCommand of the block that ssh-config prints."""
    from .ssh_proxy import connect

    connect(place, host, port, via)


@for_researchers.command("host-check")
def host_check(as_json: AsJson = False, config: SettingsPath = None) -> None:
    """On a host: show what gpu-warden sees there before a stop."""
    from .connect import local_settings
    from .host_check import show_host_check

    show_host_check(local_settings(config), as_json)


@for_researchers.command("restore-local")
@with_options(one_place)
def restore_local(
    place: Place,
    address: Annotated[
        str | None, Argument(metavar="ADDRESS", help="Begins with s3://. Default: this host's latest copy.")
    ] = None,
    to: Annotated[Path | None, Option(metavar="DIR", help="Put the files under this folder instead.")] = None,
) -> None:
    """On a host: get back the local disk that was saved before its stop."""
    from .restore_local import unpack_copy

    unpack_copy(place, address, to)


@for_researchers.command(context_settings={"allow_interspersed_args": False})
@with_options(one_place)
def run(
    place: Place,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    save: Annotated[Repeated, Option(metavar="DIR=s3://BUCKET/PREFIX", help="Upload this afterwards.")] = None,
    save_every: Annotated[str | None, Option(metavar="DURATION", help="Also upload changes this often.")] = None,
    resume: Annotated[bool, Option("--resume", help="First fetch what --save has uploaded before.")] = False,
    on_interruption: Annotated[
        str | None, Option(metavar="COMMAND", help="Run this when AWS announces a Spot interruption.")
    ] = None,
    discard_local: Annotated[bool, Option("--discard-local", help="Files on instance store may be lost.")] = False,
    no_mark: Annotated[bool, Option("--no-mark", help="Do not mark this host finished.")] = False,
) -> None:
    """Run a command, upload its results, mark the host finished."""
    from .training import RunOptions, run_and_mark

    options = RunOptions(
        saves=save or [],
        save_every=save_every,
        resume=resume,
        on_interruption=on_interruption,
        discard_local=discard_local,
        mark=not no_mark,
    )
    sys.exit(run_and_mark(place, command, options))


@for_researchers.command()
@with_options(one_place)
def finish(place: Place, outcome: Annotated[str, Argument(metavar="succeeded|failed")]) -> None:
    """Mark this host's job finished."""
    from .training import mark_alone

    mark_alone(place, outcome)
