"""The commands that show what a stack does and saves."""

import sys
from typing import Annotated

from typer import Option, Typer

from ..input.options import AsCsv, AsJson, By, Formats, Html, ResourceName, Selection, Since, many_places, with_options

commands = Typer()


@commands.command()
@with_options(many_places, demo=True)
def status(selection: Selection, as_json: AsJson = False) -> None:
    """List each resource, its price and what happens to it next."""
    from .status import show_status

    sys.exit(show_status(selection, as_json))


@commands.command()
@with_options(many_places, demo=True)
def explain(selection: Selection, resource: ResourceName, as_json: AsJson = False) -> None:
    """Show why one resource was stopped, or left running."""
    from .explain import show_explanation

    sys.exit(show_explanation(selection, resource, as_json))


@commands.command()
@with_options(many_places, demo=True)
def savings(
    selection: Selection,
    since: Since = "30d",
    until: Annotated[
        str | None,
        Option(metavar="WHEN", help="The last day to include, a time, or a duration such as 7d. Default: now."),
    ] = None,
    by: By = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Show what it saved, minus its own cost."""
    from .savings import show_savings

    sys.exit(show_savings(selection, since, until, by, Formats(as_json, as_csv)))


@commands.command()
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

    sys.exit(show_showback(selection, month, by, Formats(as_json, as_csv, html)))
