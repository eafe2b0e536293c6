"""`make deploy` and `make destroy`: the CDK's commands, for each target with its own profile."""

import json
import os
import re
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import boto3
from botocore.exceptions import ProfileNotFound

from gpu_warden.aws.clients import FAILURES, ODD_REPLY, Clients, describe
from gpu_warden.aws.names import PARAMETER
from gpu_warden.aws.parameters import parameters_for
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings.host_check import HostCheck
from gpu_warden.core.settings.stack import Target
from gpu_warden.core.units import format_location
from gpu_warden.store.settings_file import SettingsFile
from settings_changes import Change, changes_in

SETTINGS_CONTEXT = "gpu-warden:settings"
_OUR_APP = re.compile(r"\S*python[\d.]* (\./)?infra/app\.py")
# Variables with one meaning, in the CDK's order. boto3 reads only some of them, and in another order.
SYNONYMS = (
    ("AWS_PROFILE", "AWS_DEFAULT_PROFILE"),
    ("AWS_REGION", "AMAZON_REGION", "AWS_DEFAULT_REGION", "AMAZON_DEFAULT_REGION"),
    *((f"AWS_{name}", f"AMAZON_{name}") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")),
)


class CdkChoices(NamedTuple):
    """What the CDK will use, by its options, its variables and its files."""

    file: SettingsFile
    app: str | None  # None for ours
    output: str
    profile: str | None
    region: str | None

    def session(self, target: Target | None, profile: str | None) -> boto3.Session:
        region = target.region if target else self.region
        session = boto3.Session(profile_name=profile or self.profile, region_name=region)
        if not session.region_name:
            raise Unreadable("No region is chosen. Set AWS_REGION, or give the profile one.")
        return session


def main(arguments: Sequence[str]) -> int:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("verb", choices=["deploy", "destroy"])
    parser.add_argument("--target", action="append", default=[], help="Only these. Default: all.")
    parser.add_argument("--profile", action="append", default=[], help="For targets that name none.")
    parser.add_argument("--yes", action="store_true", help="Deploy less careful settings without asking.")
    asked, options = parser.parse_known_args(arguments)
    if len(set(asked.profile)) > 1:
        raise Unreadable("Give --profile once at most, and give each target its own in gpu-warden.toml.")
    usual_profile = next(iter(asked.profile), None)
    _align_variables()
    cdk = _choices(options)
    stack = cdk.file.settings.stack
    names = ",".join(asked.target).replace(",", " ").split()
    if not (names or any(target.profile for target in stack.targets)):
        return int(not _carry_out(asked.verb, cdk, None, usual_profile, options, yes=asked.yes))

    targets = stack.select_targets(names)
    if usual_profile and all(target.profile for target in targets):
        raise Unreadable("Each target has its own profile, so --profile would be ignored. Choose one with TARGET=NAME.")
    if asked.verb == "deploy" and not cdk.app:  # once, since each synth builds every stack and the bundle
        if not _cdk("synth", "--quiet", *options):
            return 1
        options = ["--app", cdk.output, *options]
    failed = [
        target.label
        for target in targets
        if not _carry_out(asked.verb, cdk, target, target.profile or usual_profile, options, yes=asked.yes)
    ]
    if failed:
        again = f"make {asked.verb} TARGET={','.join(failed)}"
        print(f"Failed: {', '.join(failed)}. To try again, with the same ARGS: {again}", file=sys.stderr)
    return int(bool(failed))


def _align_variables() -> None:
    for names in SYNONYMS:
        if values := [value for name in names if (value := os.environ.pop(name, ""))]:
            os.environ.update(dict.fromkeys(names, values[0]))


def _choices(options: Sequence[str]) -> CdkChoices:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for flags in (["--app", "--a", "-a"], ["--output", "--o", "-o"], ["--profile"], ["--region"]):
        parser.add_argument(*flags, action="append")
    given = vars(parser.parse_known_args(options)[0])
    given = {key: values or [os.environ.get(f"CDK_{key.upper()}", "")] for key, values in given.items()}
    project, user = _json(Path("cdk.json")), _json(Path.home() / ".cdk.json")
    words = (os.environ.get("CDK_CONTEXT", ""), *options)  # the CDK takes -c in many spellings
    typed = dict(re.findall(f"({SETTINGS_CONTEXT})=(.+)", "\n".join(words)))
    context = user.get("context", {}) | _json(Path("cdk.context.json")) | project.get("context", {}) | typed
    chosen = {key: values[-1] or project.get(key) or user.get(key) for key, values in given.items()}
    return CdkChoices(
        file=SettingsFile.read(context.get(SETTINGS_CONTEXT) or "gpu-warden.toml"),
        app=None if _OUR_APP.fullmatch(str(chosen["app"])) else chosen["app"],
        output=chosen["output"] or "cdk.out",
        profile=chosen["profile"],
        region=chosen["region"],
    )


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise Unreadable(f"{path}: {error}") from None


def _carry_out(
    verb: str, cdk: CdkChoices, target: Target | None, profile: str | None, options: Sequence[str], *, yes: bool
) -> bool:
    """Deploys or destroys one target's stack, or every stack without a target."""
    options = [*(["--profile", profile] if profile else []), *options]
    stacks = target.cdk_id if target else "--all"
    if verb != "deploy":
        return _cdk(verb, stacks, *options)
    settings = cdk.file.settings
    places: Sequence[Target | None] = [target] if target else settings.stack.targets or [None]
    try:
        sessions = {place: cdk.session(place, profile) for place in places}
    except (ProfileNotFound, Unreadable) as error:
        print(error, file=sys.stderr)
        return False
    changes = {session: _show_changes(cdk, place, Clients(session)) for place, session in sessions.items()}
    count = sum(change.needs_consent for found in changes.values() for change in found)
    if count and not _is_agreed(count, yes=yes):
        return False
    if leaving := [session for session, found in changes.items() if any(change.removes_cluster for change in found)]:
        from leaving_clusters import wake_first

        if not all(wake_first(session, settings) for session in leaving):
            return False
    if not _cdk("bootstrap", *([f"aws://{target.account}/{target.region}"] if target else []), *options):
        return False
    if settings.host_check.save_bucket:
        try:
            options += _for_left_buckets(settings.host_check, sessions.values())
        except FAILURES as error:
            print(f"The save_bucket could not be checked: {describe(error)}", file=sys.stderr)
            return False
    return _cdk(verb, stacks, *options)


def _show_changes(cdk: CdkChoices, target: Target | None, clients: Clients) -> list[Change]:
    account = target.account if target else "unknown"
    try:
        reached = clients.account_id()
        if target and reached != account:
            raise Unreadable(f"the credentials are for account {reached}")
        account = reached
        found = changes_in(clients, cdk.file.settings)
    except (*FAILURES, *ODD_REPLY, Unreadable) as error:
        found = [Change(f"The deployed settings could not be read: {describe(error)}", True)]
    if cdk.app and not _was_built_from(Path(cdk.app), cdk.file):
        found.append(Change(f'The app "{cdk.app}" may have other settings than the file that was compared', True))
    if found:
        where = format_location(target.name if target else "", account, clients.region)
        lines = (f"{'!' if change.needs_consent else ' '} {change.text}" for change in found)
        print(f"Changes to {where}:", *lines, sep="\n", file=sys.stderr)
    return found


def _was_built_from(assembly: Path, file: SettingsFile) -> bool:
    """Whether it is a synthesised app whose stacks all publish these settings."""
    wanted = parameters_for("", file.for_commands())
    templates = list(assembly.glob("*.template.json"))
    return bool(templates) and all(_published_by(_json(path)) == wanted for path in templates)


def _published_by(template: Any) -> dict[str, str]:
    """Returns the template's published parameters, without the table's name, which is a reference."""
    properties = (resource.get("Properties", {}) for resource in template.get("Resources", {}).values())
    values = {props["Name"]: props["Value"] for props in properties if str(props.get("Name")).startswith(PARAMETER)}
    parts = {name: [value] if isinstance(value, str) else value["Fn::Join"][1] for name, value in values.items()}
    return {name: "".join(part for part in parts[name] if isinstance(part, str)) for name in parts}


def _is_agreed(count: int, *, yes: bool) -> bool:
    needs = "1 change needs" if count == 1 else f"{count:,} changes need"
    summary = f"{needs} consent: a line with ! may let more be stopped, erased or terminated."
    if yes:
        print(f"{summary} Agreed with --yes.", file=sys.stderr)
        return True
    if not (sys.stdin and sys.stdin.isatty()):
        print(f"Not deployed. {summary} To agree without a terminal, add --yes to ARGS.", file=sys.stderr)
        return False
    print(f"{summary} Deploy? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _for_left_buckets(settings: HostCheck, sessions: Iterable[boto3.Session]) -> list[str]:
    from gpu_warden_cdk.left_bucket import ready_left_bucket

    found = [ready_left_bucket(settings, session) for session in sessions]
    return ["--import-existing-resources"] if any(found) else []


def _cdk(*arguments: str) -> bool:
    return subprocess.run(["cdk", *arguments]).returncode == 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except Unreadable as error:
        sys.exit(str(error))
