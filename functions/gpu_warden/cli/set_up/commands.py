"""The commands that connect a stack, and opt resources in."""

import sys
from typing import Annotated

from typer import Argument, Option, Typer

from ..input.options import AsJson, Place, Repeated, Selection, many_places, one_place, with_options

commands = Typer()


@commands.command("connect-slack")
@with_options(many_places)
def connect_slack(selection: Selection) -> None:
    """Test and store a Slack webhook, or a bot's credentials.

    It asks for them, or reads a webhook URL or JSON from standard input.
    """
    from .connect_slack import store_slack

    sys.exit(store_slack(selection))


@commands.command("connect-cluster")
def connect_cluster(
    name: Annotated[str, Argument(metavar="NAME", help="The EKS cluster's name.")],
    read_only: Annotated[bool, Option("--read-only", help="Only for reports: nothing can be parked.")] = False,
) -> None:
    """Print the RBAC and admission policy for an EKS cluster."""
    from gpu_warden.core.parsing import validating
    from gpu_warden.core.settings.clusters import parse_cluster_name
    from gpu_warden.kinds.workload.cluster_api.rbac import manifest

    with validating(f'"{name}"'):
        print(manifest(parse_cluster_name(name), read_only=read_only), end="")


@commands.command()
@with_options(one_place)
def enroll(
    place: Place,
    ids: Annotated[
        Repeated, Argument(metavar="ID", help="Instance ids, or names of hosts, groups, endpoints or notebooks.")
    ] = None,
    tag: Annotated[Repeated, Option(metavar="KEY=VALUE", help="Enroll everything that has all of these tags.")] = None,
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
    """Opt hosts, groups, endpoints or notebooks in, by tags."""
    from gpu_warden.engine.capabilities.enroller import EnrollOptions

    from .enroll import opt_in

    terms = EnrollOptions(
        role=role, hours=hours, idle_after=idle_after, owner=owner, translate=translate, schedule_table=schedule_table
    )
    opt_in(place, ids or [], tag or [], terms, yes=yes, print_as=print_as)


@commands.command()
@with_options(many_places, demo=True)
def doctor(
    selection: Selection,
    test_message: Annotated[bool, Option("--test-message", help="Also send a test message to Slack.")] = False,
    deep: Annotated[
        bool, Option("--deep", help="Also test IAM roles, prices and metrics, for a report that you can share.")
    ] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Also list the checks that pass.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the set-up, and show how to fix what fails."""
    from .doctor import show_doctor

    sys.exit(show_doctor(selection, test_message=test_message, deep=deep, verbose=verbose, as_json=as_json))
