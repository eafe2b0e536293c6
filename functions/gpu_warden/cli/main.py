"""Every command and its options. Each imports its own work, so that `--help` does not wait for boto3."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from .options import AsJson, By, Demo, Place, Profile, Region, Regions, ResourceName, SettingsPath, Since

app = Typer(
    help="Stops idle GPUs on AWS without destroying work, and shows what it saved.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def main() -> None:
    try:
        app()
    except Exception as error:
        from .errors import complain

        sys.exit(complain(error))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("gpu-warden"))
        raise Exit


@app.callback()
def _root(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


@app.command()
def demo() -> None:
    """Watch the real handlers at work in a simulated account."""
    from .demo import show_demo

    show_demo()


@app.command()
def audit(
    by: Annotated[str, Option(metavar="TAG", help="Group spend by this tag's value.")] = "team",
    require: Annotated[list[str] | None, Option(metavar="TAG", help="Call out what lacks this tag.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write one self-contained page.")] = None,
    config: SettingsPath = None,
    profile: Profile = None,
    regions: Regions = None,
    demo: Demo = False,
) -> None:
    """Find the week's GPU waste. Read-only; needs no stack."""
    from .audit import Wanted, show_audit

    wanted = Wanted(by=by, required=require or [], as_json=as_json, as_csv=as_csv, html=html)
    show_audit(Place(profile, None, demo), regions or [], config, wanted)


@app.command()
def backtest(
    more_logs: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="More logs.")] = None,
    log: Annotated[list[Path] | None, Option(metavar="FILE", help="nvidia-smi CSV, one host a file.")] = None,
    idle_after: Annotated[list[str] | None, Option(metavar="WINDOW", help="Default: 15m, 30m, 1h and 2h.")] = None,
    hourly: Annotated[
        float | None, Option(min=0, max=100_000, metavar="USD", help="The price of each logged host.")
    ] = None,
    as_json: AsJson = False,
    config: SettingsPath = None,
    profile: Profile = None,
    region: Region = None,
    demo: Demo = False,
) -> None:
    """Replay CloudWatch or logs through the stop rules."""
    from .backtest import Source, show_backtest

    source = Source(Place(profile, region, demo), [*(log or []), *(more_logs or [])], hourly)
    show_backtest(source, idle_after or [], config, as_json)


@app.command()
def jobs(
    since: Since = "30d",
    by: By = None,
    as_json: AsJson = False,
    config: SettingsPath = None,
    profile: Profile = None,
    region: Region = None,
    demo: Demo = False,
) -> None:
    """Find retries, slow tails and starved GPUs in jobs. Needs no stack."""
    from .jobs import show_jobs

    show_jobs(Place(profile, region, demo), config, since, by, as_json)


@app.command("connect-slack")
def connect_slack(profile: Profile = None, region: Region = None) -> None:
    """Prove and store a webhook or a bot's credentials.

    It asks for them, or reads a webhook URL or JSON from standard input.
    """
    from .setup import store_slack

    store_slack(Place(profile, region))


@app.command()
def enroll(
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Instance ids, or host or endpoint names.")
    ] = None,
    tag: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Take what has all of these tags.")] = None,
    role: Annotated[str | None, Option(metavar="WORD", help="dev, training, inference or watch.")] = None,
    hours: Annotated[str | None, Option(metavar="TEXT", help="Such as 'Mon-Fri 08:00-20:00 Europe/Berlin'.")] = None,
    idle_after: Annotated[str | None, Option(metavar="WINDOW", help="Such as 90m.")] = None,
    owner: Annotated[str | None, Option(metavar="WHO", help="An e-mail address or Slack member id.")] = None,
    translate: Annotated[bool, Option(help="Offer Cloud Custodian's maid_offhours as hours.")] = True,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Opt hosts or endpoints in, after showing their tags."""
    from gpu_warden.operations.enroll import Terms

    from .setup import opt_in

    terms = Terms(role=role, hours=hours, idle_after=idle_after, owner=owner, translate=translate)
    opt_in(Place(profile, region), ids or [], tag or [], terms, yes)


@app.command()
def doctor(
    test_message: Annotated[bool, Option("--test-message", help="Post to Slack too.")] = False,
    as_json: AsJson = False,
    profile: Profile = None,
    region: Region = None,
    demo: Demo = False,
) -> None:
    """Check stack, Slack, tags and metrics; print each fix."""
    from .setup import show_doctor

    sys.exit(show_doctor(Place(profile, region, demo), test_message, as_json))


@app.command()
def status(as_json: AsJson = False, profile: Profile = None, region: Region = None, demo: Demo = False) -> None:
    """List each resource's verdict, deadline and price."""
    from .overview import show_status

    sys.exit(show_status(Place(profile, region, demo), as_json))


@app.command()
def explain(
    resource: ResourceName, as_json: AsJson = False, profile: Profile = None, region: Region = None, demo: Demo = False
) -> None:
    """Show the evidence and the rule behind one verdict."""
    from .overview import show_explanation

    show_explanation(Place(profile, region, demo), resource, as_json)


@app.command()
def savings(
    since: Since = "30d",
    by: By = None,
    as_json: AsJson = False,
    profile: Profile = None,
    region: Region = None,
    demo: Demo = False,
) -> None:
    """Show what went unbilled, net of gpu-warden's own cost."""
    from .savings import show_savings

    show_savings(Place(profile, region, demo), since, by, as_json)


@app.command()
def snooze(
    resource: ResourceName,
    duration: Annotated[list[str], Argument(metavar="DURATION", help="Such as 4h, up to 7d. 0m ends a snooze.")],
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Keep gpu-warden away from one resource for a while."""
    from .control import set_snooze

    set_snooze(Place(profile, region), resource, " ".join(duration))


@app.command()
def pause(profile: Profile = None, region: Region = None) -> None:
    """Halt every action, and restore endpoints' own autoscaling."""
    from .control import set_paused

    set_paused(Place(profile, region), paused=True)


@app.command()
def resume(profile: Profile = None, region: Region = None) -> None:
    """End a pause. Every stop then needs a new warning."""
    from .control import set_paused

    set_paused(Place(profile, region), paused=False)


@app.command()
def restore(resource: ResourceName, as_json: AsJson = False, profile: Profile = None, region: Region = None) -> None:
    """Launch a terminated training host again from its snapshots."""
    from .control import relaunch

    relaunch(Place(profile, region), resource, as_json)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    save: Annotated[list[str] | None, Option(metavar="DIR=s3://BUCKET/PREFIX", help="Upload this afterwards.")] = None,
    discard_local: Annotated[bool, Option("--discard-local", help="Files on instance store may be lost.")] = False,
    no_mark: Annotated[bool, Option("--no-mark", help="Do not mark this host finished.")] = False,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Run a command, upload its results, mark the host finished."""
    from .training import run_and_mark

    sys.exit(run_and_mark(Place(profile, region), command, save or [], discard_local, mark=not no_mark))


@app.command()
def finish(
    outcome: Annotated[str, Argument(metavar="succeeded|failed")], profile: Profile = None, region: Region = None
) -> None:
    """Mark this host's job finished."""
    from .training import mark_alone

    mark_alone(Place(profile, region), outcome)
