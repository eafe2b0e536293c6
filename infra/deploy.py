"""`make deploy` and `make destroy`: the CDK's commands, for each target with its own profile."""

import os
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

import boto3

from gpu_warden.aws.clients import FAILURES, Clients, describe
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.stack import Target
from gpu_warden.store.settings_file import SettingsFile
from settings_changes import Change, changes_in

SETTINGS_CONTEXT = "gpu-warden:settings="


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
    settings = _settings(options)
    stack = settings.stack
    names = ",".join(asked.target).replace(",", " ").split()
    if not (names or any(target.profile for target in stack.targets)):
        return int(not _carry_out(asked.verb, settings, None, usual_profile, options, yes=asked.yes))

    targets = stack.select_targets(names)
    if usual_profile and all(target.profile for target in targets):
        raise Unreadable("Each target has its own profile, so --profile would be ignored. Choose one with TARGET=NAME.")
    if asked.verb == "deploy":  # once, since each synth builds every stack and the bundle
        if not _cdk("synth", "--quiet", *options):
            return 1
        options = ["--app", "cdk.out", *options]
    failed = [
        target.label
        for target in targets
        if not _carry_out(asked.verb, settings, target, target.profile or usual_profile, options, yes=asked.yes)
    ]
    if failed:
        print(
            f"Failed: {', '.join(failed)}. To try again: make {asked.verb} TARGET={','.join(failed)}", file=sys.stderr
        )
    return int(bool(failed))


def _settings(options: Sequence[str]) -> Settings:
    paths = (option.partition(SETTINGS_CONTEXT)[2] for option in options if SETTINGS_CONTEXT in option)
    return SettingsFile.read(next(paths, "gpu-warden.toml")).settings


def _carry_out(
    verb: str, settings: Settings, target: Target | None, profile: str | None, options: Sequence[str], *, yes: bool
) -> bool:
    """Without a target, for every stack."""
    targets = [target] if target else settings.stack.targets
    if verb == "deploy" and _show_changes(settings, targets, profile, options) and not (yes or _is_agreed()):
        return False
    options = [*(["--profile", profile] if profile else []), *options]
    environment = [f"aws://{target.account}/{target.region}"] if target else []
    if verb == "deploy" and not _cdk("bootstrap", *environment, *options):
        return False
    if verb == "deploy" and settings.host_check.save_bucket:
        try:
            options += _for_left_buckets(settings, targets, profile)
        except FAILURES as error:
            print(f"The save_bucket could not be checked: {describe(error)}", file=sys.stderr)
            return False
    return _cdk(verb, target.cdk_id if target else "--all", *options)


def _show_changes(settings: Settings, targets: Sequence[Target], profile: str | None, options: Sequence[str]) -> bool:
    """Whether any needs consent."""
    needs_consent = False
    places: Sequence[Target | None] = targets or [None]
    for target in places:
        region = target.region if target else _usual_region(options)
        try:
            clients = Clients(boto3.Session(profile_name=profile, region_name=region))
            found = changes_in(clients, target.account if target else None, settings)
        except (*FAILURES, Unreadable) as error:
            found = [Change(f"The deployed settings could not be read: {describe(error)}", True)]
        if found:
            lines = (f"{'!' if one.needs_consent else ' '} {one.text}" for one in found)
            print(f"Changes to {target.label if target else 'the stack'}:", *lines, sep="\n", file=sys.stderr)
        needs_consent |= any(one.needs_consent for one in found)
    return needs_consent


def _usual_region(options: Sequence[str]) -> str | None:
    """As the CDK chooses it. None leaves it to the profile."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--region")
    return parser.parse_known_args(options)[0].region or os.environ.get("AWS_REGION")


def _is_agreed() -> bool:
    print("A line with ! may let more be stopped, erased or terminated.", file=sys.stderr)
    if not (sys.stdin and sys.stdin.isatty()):
        print("Not deployed. To agree without a terminal, add --yes: make deploy ARGS=--yes", file=sys.stderr)
        return False
    print("Deploy? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _for_left_buckets(settings: Settings, targets: Sequence[Target], profile: str | None) -> list[str]:
    from gpu_warden_cdk.left_bucket import ready_left_bucket

    regions: list[str | None] = [target.region for target in targets] or [os.environ.get("AWS_REGION")]
    sessions = (boto3.Session(profile_name=profile, region_name=region) for region in regions)
    found = [ready_left_bucket(settings.host_check, session) for session in sessions]
    return ["--import-existing-resources"] if any(found) else []


def _cdk(*arguments: str) -> bool:
    return subprocess.run(["cdk", *arguments]).returncode == 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except Unreadable as error:
        sys.exit(str(error))
