"""`connect-slack`, `enroll` and `doctor`."""

import json
import sys
from dataclasses import asdict

import typer

from gpu_warden.aws.account import Account
from gpu_warden.core.settings import Settings
from gpu_warden.kinds.host.diagnosis import rollout_command
from gpu_warden.operations.doctor import Check, doctor, prove
from gpu_warden.operations.enroll import Enrolment, Terms, apply, candidates, enrolment
from gpu_warden.operations.requests import Refused
from gpu_warden.slack.client import Slack
from gpu_warden.slack.credentials import parse_credentials

from .connect import session, stack
from .options import Place
from .output import print_json, say, table, warn

LONGEST_SECRET = 10_000


def store_slack(place: Place) -> None:
    with stack(place) as run:
        credentials = parse_credentials(_asked() if sys.stdin.isatty() else sys.stdin.read(LONGEST_SECRET))
        prove(Slack(credentials), run.deployment.location)  # first, so that a typo cannot replace what works
        stored = json.dumps({key: value for key, value in asdict(credentials).items() if value})
        run.deployment.clients.secrets.put_secret_value(SecretId=run.deployment.secret, SecretString=stored)
    say("Slack took a test message, and the credentials are stored. The functions use them within two minutes.")
    if credentials.signing_secret and not run.deployment.settings.slack.app:
        warn("Buttons will not work until slack.app = true is deployed, and the app points at the stack's URL.")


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


def show_doctor(place: Place, test_message: bool, as_json: bool) -> int:
    try:
        with stack(place) as run:
            checks = list(doctor(run, test_message))
    except Refused as refusal:
        found, _, fix = str(refusal).partition(". ")
        checks = [Check("stack", f"{found}.", fix)]
    failed = any(check.fix for check in checks)
    if as_json:
        rows = [asdict(check) | {"ok": not check.fix} for check in checks]
        print_json({"ok": not failed, "checks": rows})
    else:
        for check in checks:
            _print_check(check)
    return int(failed)


def _print_check(check: Check) -> None:
    if check.fix:
        say(f"FAIL  {check.name}: {check.found}", "red")
        say(f"      Fix: {check.fix}")
    else:
        say(f"ok    {check.name}: {check.found}")
