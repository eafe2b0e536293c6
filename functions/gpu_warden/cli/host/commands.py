"""The commands that are run on a GPU host."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ..input.options import AsJson, Place, Repeated, SettingsPath, one_place, with_options

commands = Typer()


@commands.command(context_settings={"allow_interspersed_args": False})
@with_options(one_place)
def run(
    place: Place,
    command: Annotated[list[str], Argument(metavar="COMMAND", help="Put -- before it.")],
    save: Annotated[Repeated, Option(metavar="DIR=s3://BUCKET/PREFIX", help="Upload this afterwards.")] = None,
    save_every: Annotated[
        str | None, Option(metavar="DURATION", help="Also save this often. With --resume: 10m.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="First fetch the last whole save.")] = False,
    resume_from: Annotated[int | None, Option(metavar="ROUND", help="Fetch this save instead.")] = None,
    on_interruption: Annotated[
        str | None, Option(metavar="COMMAND", help="Run this when AWS announces a Spot interruption.")
    ] = None,
    discard_local: Annotated[bool, Option("--discard-local", help="Files on instance store may be lost.")] = False,
    no_mark: Annotated[bool, Option("--no-mark", help="Do not mark this host finished.")] = False,
) -> None:
    """Run a job, upload its results, and mark the host finished."""
    from .run import RunOptions, run_and_mark

    options = RunOptions(
        saves=save or [],
        save_every=save_every,
        resume=resume or resume_from is not None,
        resume_from=resume_from,
        on_interruption=on_interruption,
        discard_local=discard_local,
        mark=not no_mark,
    )
    sys.exit(run_and_mark(place, command, options))


@commands.command()
@with_options(one_place)
def finish(place: Place, outcome: Annotated[str, Argument(metavar="succeeded|failed")]) -> None:
    """Mark this host's job finished."""
    from .run import mark_alone

    mark_alone(place, outcome)


@commands.command("host-check")
def host_check(as_json: AsJson = False, config: SettingsPath = None) -> None:
    """Show what gpu-warden sees on this host before a stop."""
    from ..accounts.connect import local_settings
    from .host_check import show_host_check

    show_host_check(local_settings(config), as_json)


@commands.command("restore-local")
@with_options(one_place)
def restore_local(
    place: Place,
    address: Annotated[
        str | None, Argument(metavar="ADDRESS", help="Begins with s3://. Default: all that are not back.")
    ] = None,
    to: Annotated[Path | None, Option(metavar="DIR", help="Put the files under this folder instead.")] = None,
    give_up: Annotated[bool, Option("--give-up", help="Do without that copy, and let it be deleted.")] = False,
) -> None:
    """Restore the local disk from the copy made before a stop."""
    from .restore_local import restore_by_hand

    restore_by_hand(place, address, to, give_up=give_up)
