"""`enroll` shows the tags that would opt resources in, and then writes them or prints them for Terraform."""

import json
from collections.abc import Sequence

import boto3
import typer

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES
from gpu_warden.core.facts.ec2 import GROUP_PREFIX
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import FINISHED, NEXT_TYPE, OWN_SIZES, SNOOZE_UNTIL, is_ours
from gpu_warden.engine.capabilities.enroller import EnrollOptions
from gpu_warden.operations.enroll import Enrolment, enrolments, next_steps

from ..accounts.connect import find_deployment, local_settings, session
from ..input.options import Place
from ..render.columns import NAME_ID_AND_TYPE
from ..render.output import print_section, printable, say
from ..render.report import Column, Section

_SET_WHILE_RUNNING = (FINISHED, SNOOZE_UNTIL, NEXT_TYPE)
_COLUMNS: list[Column[Enrolment]] = [
    *NAME_ID_AND_TYPE,
    Column("tags", "Tags to write", text=lambda plan: "; ".join(map(" = ".join, plan.tags.items())) or "none"),
    Column("note", "Note"),
]


def opt_in(
    place: Place, ids: list[str], filters: list[str], terms: EnrollOptions, *, yes: bool, print_as: str | None
) -> None:
    if print_as is not None and print_as.strip().lower() != "terraform":
        raise Refused(f'--print takes terraform, not "{print_as}".')
    aws = session(place)
    account = Account(_settings(aws), aws)
    plans = enrolments(account, ids, filters, terms)
    if print_as:
        _print_terraform(plans)
        return
    print_section(Section("", _COLUMNS, plans, show_empty=True))
    changes = [plan for plan in plans if plan.tags]
    if not changes:
        say("There is nothing to write.")
        return
    if not yes and not typer.confirm("Write these tags?"):
        raise Refused("Nothing was written.")
    refusals = [refusal for plan in changes if (refusal := plan.apply())]
    say(f"Tagged {len(changes) - len(refusals)} of {len(changes)}. `gpu-warden doctor` checks their metrics.")
    for line in next_steps(changes):
        say(line)
    if refusals:
        raise Refused("\n".join(refusals))


def _settings(aws: boto3.Session) -> Settings:
    """Returns the stack's own settings if they can be read, since its policies say what the tags will lead to."""
    try:
        return find_deployment(aws).settings
    except (*FAILURES, Refused, Unreadable):
        return local_settings(None)


def _print_terraform(plans: Sequence[Enrolment]) -> None:
    """Includes the tags that a resource has already, since Terraform would strip those too."""
    set_later = (
        *_SET_WHILE_RUNNING,
        *([OWN_SIZES] if any(plan.resource.id.startswith(GROUP_PREFIX) for plan in plans) else []),
    )
    for plan in plans:
        resource = plan.resource
        say(f"# {resource.label} ({resource.id}): add these to its tags. {plan.note}".strip())
        tags = {**resource.tags, **plan.tags}
        ours = {_hcl(key): _hcl(tags[key]) for key in tags if is_ours(key) and key not in set_later}
        if plan.resource.id.startswith(GROUP_PREFIX):
            for key, value in ours.items():
                print(f"tag {{\n  key = {key}\n  value = {value}\n  propagate_at_launch = false\n}}")
            print("lifecycle {\n  ignore_changes = [min_size, desired_capacity]\n}\n")
        else:
            print("\n".join(["tags = {", *(f"  {key} = {value}" for key, value in ours.items()), "}\n"]))
    print('# In provider "aws", so that Terraform leaves alone the tags that are set later:')
    print(f"ignore_tags {{\n  keys = [{', '.join(map(_hcl, set_later))}]\n}}")


def _hcl(words: str) -> str:
    return json.dumps(printable(words), ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")
