"""`connect-slack` and `enroll`."""

import json
import sys
from dataclasses import asdict

import typer

from gpu_warden.aws.account import Account
from gpu_warden.core.settings import Settings
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds.host.diagnosis import rollout_command
from gpu_warden.operations.doctor import prove
from gpu_warden.operations.enroll import Enrolment, Terms, apply, candidates, enrolment
from gpu_warden.operations.fan_out import side_by_side
from gpu_warden.operations.requests import Refused
from gpu_warden.slack.client import Slack
from gpu_warden.slack.credentials import parse_credentials

from .connect import session
from .errors import explained
from .options import Place, Selection
from .output import say, table, warn
from .targets import each_stack

LONGEST_SECRET = 10_000


def store_slack(selection: Selection) -> int:
    with each_stack(selection, lambda run: run.deployment) as answers:
        deployments = answers.by_location
    credentials = parse_credentials(_asked() if sys.stdin.isatty() else sys.stdin.read(LONGEST_SECRET))
    # First, so that a typo cannot replace what works.
    prove(Slack(credentials), "; ".join(one.location for one in deployments.values()))
    stored = json.dumps({key: value for key, value in asdict(credentials).items() if value})

    def store(deployment: Deployment) -> None:
        deployment.clients.secrets.put_secret_value(SecretId=deployment.secret, SecretString=stored)

    refusals = []
    for location, error in zip(deployments, side_by_side(list(deployments.values()), store), strict=True):
        if error:
            refusals.append(answers.about(location, explained(error)))
        else:
            done = (
                "Slack took a test message, and the credentials are stored. The functions use them within two minutes."
            )
            say(answers.about(location, done))
    if credentials.signing_secret and not all(one.settings.slack.app for one in deployments.values()):
        warn("Buttons will not work until slack.app = true is deployed, and the app points at the stack's URL.")
    return answers.finish(refusals)


def _asked() -> str:
    first: str = typer.prompt("Webhook URL or bot token (not shown)", hide_input=True).strip()
    if not first.startswith("xox"):
        return first
    channel = typer.prompt("Channel")
    signing = typer.prompt("Signing secret, if you want buttons (not shown)", "", hide_input=True, show_default=False)
    return json.dumps({"bot_token": first, "channel": channel, "signing_secret": signing})


def opt_in(place: Place, ids: list[str], filters: list[str], terms: Terms, yes: bool) -> None:
    account = Account(Settings(), session(place))
    plans = [enrolment(one, terms) for one in candidates(account, ids, filters)]
    table(["Name", "Id", "Type", "Tags to write", "Note"], map(_row, plans))
    changes = [plan for plan in plans if plan.tags]
    if not changes:
        say("There is nothing to write.")
        return
    if not yes and not typer.confirm("Write these tags?"):
        raise Refused("Nothing was written.")
    refusals = [refusal for plan in changes if (refusal := apply(account, plan))]
    say(f"Tagged {len(changes) - len(refusals)} of {len(changes)}. `gpu-warden doctor` checks that they can be judged.")
    if any(plan.is_new_host for plan in changes):
        say("With metrics.install_agent = true, a running host gets the agent within a day. To install it now:")
        say(rollout_command(account.clients))
    if refusals:
        raise Refused("\n".join(refusals))


def _row(plan: Enrolment) -> tuple[str, ...]:
    tags = "; ".join(f"{key} = {value}" for key, value in plan.tags.items())
    return plan.resource.name, plan.resource.id, plan.resource.type, tags or "none", plan.note
