"""`make deploy` and `make destroy`: the CDK's commands, for each target with its own profile."""

import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings.stack import Stack, Target
from gpu_warden.store.settings_file import SettingsFile

SETTINGS_CONTEXT = "gpu-warden:settings="


def main(arguments: Sequence[str]) -> int:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("verb", choices=["deploy", "destroy"])
    parser.add_argument("--target", action="append", default=[], help="Only these. Default: all.")
    parser.add_argument("--profile", action="append", default=[], help="For targets that name none.")
    asked, options = parser.parse_known_args(arguments)
    if len(set(asked.profile)) > 1:
        raise Unreadable("Give --profile once at most, and give each target its own in gpu-warden.toml.")
    usual_profile = next(iter(asked.profile), None)
    stack = _stack_settings(options)
    names = ",".join(asked.target).replace(",", " ").split()
    if not (names or any(target.profile for target in stack.targets)):
        return int(not _carry_out(asked.verb, None, [*_profile(usual_profile), *options]))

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
        if not _carry_out(asked.verb, target, [*_profile(target.profile or usual_profile), *options])
    ]
    if failed:
        print(
            f"Failed: {', '.join(failed)}. To try again: make {asked.verb} TARGET={','.join(failed)}", file=sys.stderr
        )
    return int(bool(failed))


def _stack_settings(options: Sequence[str]) -> Stack:
    paths = (option.partition(SETTINGS_CONTEXT)[2] for option in options if SETTINGS_CONTEXT in option)
    return SettingsFile.read(next(paths, "gpu-warden.toml")).settings.stack


def _carry_out(verb: str, target: Target | None, options: Sequence[str]) -> bool:
    """Without a target, for every stack."""
    environment = [f"aws://{target.account}/{target.region}"] if target else []
    if verb == "deploy" and not _cdk("bootstrap", *environment, *options):
        return False
    return _cdk(verb, target.cdk_id if target else "--all", *options)


def _profile(name: str | None) -> list[str]:
    return ["--profile", name] if name else []


def _cdk(*arguments: str) -> bool:
    return subprocess.run(["cdk", *arguments]).returncode == 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except Unreadable as error:
        sys.exit(str(error))
