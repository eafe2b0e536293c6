"""`connect-slack` tests Slack's credentials, and then stores them in each stack."""

import json
import sys
from collections.abc import Collection
from dataclasses import asdict

import typer

from gpu_warden.chat.slack.client import Slack
from gpu_warden.chat.slack.credentials import parse_credentials, without_signing_secret
from gpu_warden.core.refused import Refused
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.fan_out import side_by_side
from gpu_warden.operations.doctor.checks import send_test_message

from ..accounts.connect import local_settings
from ..accounts.targets import each_stack
from ..input.options import Selection
from ..render.errors import explained
from ..render.output import say, warn

LONGEST_SECRET = 10_000


def store_slack(selection: Selection) -> int:
    with each_stack(selection, lambda run: run.deployment) as answers:
        deployments = answers.by_location
    credentials = parse_credentials(_asked() if sys.stdin.isatty() else sys.stdin.read(LONGEST_SECRET))
    spokes = _spokes(selection, deployments.values()) if credentials.signing_secret else []
    # First, so that a typo cannot replace what works.
    send_test_message(Slack(credentials), "; ".join(deployment.location for deployment in deployments.values()))
    given = json.dumps({key: value for key, value in asdict(credentials).items() if value})

    def store(deployment: Deployment) -> None:
        kept = without_signing_secret(given) if deployment in spokes else given
        deployment.clients.secrets.put_secret_value(SecretId=deployment.secret, SecretString=kept)

    refusals = []
    for location, error in zip(deployments, side_by_side(list(deployments.values()), store), strict=True):
        if error:
            refusals.append(answers.about(location, explained(error)))
        else:
            done = "Slack accepted a test message. The credentials are stored, and used within two minutes."
            say(answers.about(location, done))
    for location, deployment in deployments.items():
        if deployment in spokes and not deployment.is_spoke:
            warn(f"{location.label} has no buttons until it is deployed again: make deploy TARGET={location.label}")
    if len(spokes) == len(deployments):
        warn("The signing secret was not stored, since only the hub keeps it. To connect the hub too, add --all.")
    if credentials.signing_secret and not all(deployment.settings.slack.app for deployment in deployments.values()):
        warn("Buttons will not work until slack.app = true is deployed, and the app points at the stack's URL.")
    return answers.finish(refusals)


def _spokes(selection: Selection, deployments: Collection[Deployment]) -> list[Deployment]:
    """Returns the stacks that have a hub, and are not it. A stack that awaits a deployment may not know it yet."""
    local = [] if selection.demo else [local_settings(selection.config)]
    stacks = [settings.stack for settings in (*local, *(deployment.settings for deployment in deployments))]
    named = (stack.hub_target for stack in stacks)
    hubs = {(hub.account, hub.region): hub.label for hub in named if hub}
    if len(hubs) > 1:
        raise Refused(
            f"Nothing was stored, since the settings and the stacks name different hubs: {', '.join(hubs.values())}."
            " Deploy every target first: make deploy"
        )
    joined = {
        (target.account, target.region) for stack in stacks if stack.hub for target in stack.targets
    } - hubs.keys()
    return [
        deployment
        for deployment in deployments
        if deployment.is_spoke or (deployment.account_id, deployment.clients.region) in joined
    ]


def _asked() -> str:
    first: str = typer.prompt("Webhook URL or bot token (not shown)", hide_input=True).strip()
    if not first.startswith("xox"):
        return first
    channel = typer.prompt("Channel")
    signing = typer.prompt("Signing secret, if you want buttons (not shown)", "", hide_input=True, show_default=False)
    return json.dumps({"bot_token": first, "channel": channel, "signing_secret": signing})
