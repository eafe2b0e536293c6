"""The commands and their options. Each imports its own work, so that `--help` does not wait for boto3."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from .for_kubernetes import for_kubernetes
from .for_planning import for_planning
from .for_researchers import for_researchers
from .options import (
    AsCsv,
    AsJson,
    By,
    Html,
    Only,
    Place,
    Repeated,
    ResourceName,
    Selection,
    SettingsPath,
    Since,
    formats,
    many_places,
    narrowed_to,
    one_place,
    with_options,
)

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
@with_options(many_places, demo=True)
def audit(
    selection: Selection,
    by: Annotated[str | None, Option(metavar="TAG", help="Group spend by this tag's value. Default: team.")] = None,
    require: Annotated[Repeated, Option(metavar="TAG", help="Call out what lacks this tag. Default: team.")] = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    html: Html = None,
    org: Annotated[
        str | None, Option(metavar="ROLE", help="Read each account of the organisation as this role.")
    ] = None,
) -> None:
    """Find the week's GPU waste. Read-only; needs no stack."""
    from .audit import Wanted, show_audit

    required = [*([by] if by else []), *(require or [])] or ["team"]
    wanted = Wanted(by=by or "team", required=required, formats=formats(as_json, as_csv, html))
    sys.exit(show_audit(selection, org, wanted))


@app.command()
@with_options(one_place, demo=True)
def backtest(
    place: Place,
    more_logs: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="More logs.")] = None,
    log: Annotated[list[Path] | None, Option(metavar="FILE", help="nvidia-smi CSV, one host a file.")] = None,
    idle_after: Annotated[list[str] | None, Option(metavar="WINDOW", help="Default: 15m, 30m, 1h and 2h.")] = None,
    hourly: Annotated[
        float | None, Option(min=0, max=100_000, metavar="USD", help="The price of each logged host.")
    ] = None,
    as_json: AsJson = False,
    config: SettingsPath = None,
) -> None:
    """Replay CloudWatch or logs through the stop rules."""
    from .backtest import Source, show_backtest

    source = Source(place, [*(log or []), *(more_logs or [])], hourly)
    show_backtest(source, idle_after or [], config, as_json)


@app.command()
@with_options(many_places, demo=True)
def jobs(
    selection: Selection,
    since: Since = "30d",
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Find retries, slow tails and starved GPUs in jobs. Needs no stack."""
    from .jobs import show_jobs

    sys.exit(show_jobs(selection, since, by, as_json))


@app.command("connect-slack")
@with_options(many_places)
def connect_slack(selection: Selection) -> None:
    """Prove and store a webhook or a bot's credentials.

    It asks for them, or reads a webhook URL or JSON from standard input.
    """
    from .connect_slack import store_slack

    sys.exit(store_slack(selection))


@app.command()
@with_options(one_place)
def enroll(
    place: Place,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Instance ids, or names of hosts, endpoints or notebooks.")
    ] = None,
    tag: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Take what has all of these tags.")] = None,
    role: Annotated[str | None, Option(metavar="WORD", help="dev, training, inference or watch.")] = None,
    hours: Annotated[str | None, Option(metavar="TEXT", help="Such as 'Mon-Fri 08:00-20:00 Europe/Berlin'.")] = None,
    idle_after: Annotated[str | None, Option(metavar="WINDOW", help="Such as 90m.")] = None,
    owner: Annotated[str | None, Option(metavar="WHO", help="An e-mail address or Slack member id.")] = None,
    translate: Annotated[bool, Option(help="Offer Cloud Custodian's and Instance Scheduler's times as hours.")] = True,
    schedule_table: Annotated[
        str | None, Option(metavar="NAME", help="Instance Scheduler's table, if it is not found.")
    ] = None,
    print_as: Annotated[
        str | None, Option("--print", metavar="terraform", help="Print the tags; write nothing.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Opt hosts, endpoints or notebooks in, after showing their tags."""
    from gpu_warden.operations.enroll import Terms

    from .enroll import opt_in

    terms = Terms(
        role=role, hours=hours, idle_after=idle_after, owner=owner, translate=translate, schedule_table=schedule_table
    )
    opt_in(place, ids or [], tag or [], terms, yes=yes, print_as=print_as)


@app.command()
@with_options(many_places, demo=True)
def doctor(
    selection: Selection,
    test_message: Annotated[bool, Option("--test-message", help="Post to Slack too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check stack, Slack, tags and metrics; print each fix."""
    from .doctor import show_doctor

    sys.exit(show_doctor(selection, test_message, as_json))


@app.command()
@with_options(many_places, demo=True)
def status(selection: Selection, as_json: AsJson = False) -> None:
    """List each resource's verdict, deadline and price."""
    from .status import show_status

    sys.exit(show_status(selection, as_json))


@app.command()
@with_options(many_places, demo=True)
def explain(selection: Selection, resource: ResourceName, as_json: AsJson = False) -> None:
    """Show the evidence and the rule behind one verdict."""
    from .explain import show_explanation

    sys.exit(show_explanation(selection, resource, as_json))


@app.command()
@with_options(many_places, demo=True)
def savings(
    selection: Selection,
    since: Since = "30d",
    until: Annotated[
        str | None, Option(metavar="WHEN", help="A date, which is included, a time, or a duration ago. Default: now.")
    ] = None,
    by: By = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Show what went unbilled, net of gpu-warden's own cost."""
    from .savings import show_savings

    sys.exit(show_savings(selection, since, until, by, formats(as_json, as_csv)))


@app.command()
@with_options(many_places, demo=True)
def showback(
    selection: Selection,
    month: Annotated[str | None, Option(metavar="YYYY-MM", help="Or 'last'. Default: this month so far.")] = None,
    by: By = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    html: Html = None,
) -> None:
    """Show what a month's GPUs cost, and who ran them."""
    from .showback import show_showback

    sys.exit(show_showback(selection, month, by, formats(as_json, as_csv, html)))


@app.command()
@with_options(many_places)
def snooze(
    selection: Selection,
    resource: ResourceName,
    duration: Annotated[list[str], Argument(metavar="DURATION", help="Such as 4h, up to 7d. 0m ends a snooze.")],
) -> None:
    """Keep gpu-warden away from one resource for a while."""
    from .control import set_snooze

    sys.exit(set_snooze(selection, resource, " ".join(duration)))


@app.command()
@with_options(many_places)
def pause(
    selection: Selection,
    duration: Annotated[Repeated, Argument(metavar="[DURATION]", help="Such as 2h. Default: until resume.")] = None,
    only: Only = None,
) -> None:
    """Halt every action, and restore endpoints' own autoscaling."""
    from .control import begin_pause

    sys.exit(begin_pause(selection, " ".join(duration or ()), narrowed_to(only, "--only")))


@app.command()
@with_options(many_places)
def resume(selection: Selection, only: Only = None) -> None:
    """End a pause. Every stop then needs a new warning."""
    from .control import end_pause

    sys.exit(end_pause(selection, narrowed_to(only, "--only")))


@app.command()
@with_options(one_place)
def restore(place: Place, resource: ResourceName, as_json: AsJson = False) -> None:
    """Launch a terminated training host again from its snapshots."""
    from .control import relaunch

    relaunch(place, resource, as_json)


app.add_typer(for_kubernetes)
app.add_typer(for_planning)
app.add_typer(for_researchers)
