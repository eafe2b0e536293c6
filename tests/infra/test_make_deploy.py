"""What `make deploy` asks of the CDK. A stand-in for `cdk` notes its arguments, and fails for the profile `lab`."""

import json
import os
import pty
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from aws_cdk import App

from gpu_warden.aws.parameters import parameters_for
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.store.settings_file import SettingsFile
from infra.app import add_stacks
from infra.settings_changes import changes
from tests.company import SETTINGS
from tests.infra.conftest import ROOT

ACCOUNTS = {"mine": "1" * 12, "platform": "1" * 12, "lab": "2" * 12, "product": "3" * 12}
VISION = '[[policy]]\nname = "vision"\nmatch = { team = "vision" }\n'
SPEECH = VISION.replace("vision", "speech")
CAREFUL = f"dry_run = true\n{VISION}terminate = false"


class Aws(BaseHTTPRequestHandler):
    """STS and SSM. An access key is its account's id."""

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        account, region = re.search(r"Credential=(\d+)/\d+/([^/]+)", self.headers["Authorization"]).groups()
        self.server.regions.add(region)
        if b"GetCallerIdentity" in request:
            status, body = (
                200,
                f"<R><GetCallerIdentityResult><Account>{account}</Account></GetCallerIdentityResult></R>",
            )
        elif value := self.server.parameters.get(account, {}).get(json.loads(request).get("Name")):
            status, body = 200, json.dumps({"Parameter": {"Value": value, "ARN": f"arn:aws:ssm:r:{account}:p"}})
        else:
            status, body = 400, json.dumps({"__type": self.server.error})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def aws():
    with HTTPServer(("127.0.0.1", 0), Aws) as server:
        server.parameters, server.regions, server.error = {}, set(), "ParameterNotFound"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def published(text):
    return parameters_for("table", SettingsFile(text, parse_settings(text), {}).for_commands())


@pytest.fixture
def make(tmp_path, aws):
    (tmp_path / "cdk").write_text('#!/bin/sh\necho "$*"\ncase "$*" in *"--profile lab"*) exit 1;; esac\n')
    (tmp_path / "cdk").chmod(0o755)
    (tmp_path / "keys").write_text(
        "".join(f"[{name}]\naws_access_key_id={key}\naws_secret_access_key=x\n" for name, key in ACCOUNTS.items())
    )
    variables = os.environ | {
        "PATH": str(tmp_path),
        "HOME": str(tmp_path / "home"),
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{aws.server_port}",
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"),
        "AWS_ACCESS_KEY_ID": ACCOUNTS["mine"],
        "AWS_REGION": "us-east-1",
    }

    def run(settings, *arguments, stdin=subprocess.DEVNULL, **changed):
        (tmp_path / "gpu-warden.toml").write_text(settings)
        command = [sys.executable, ROOT / "infra/deploy.py", *arguments]
        env = {name: value for name, value in (variables | changed).items() if value is not None}
        return subprocess.run(command, cwd=tmp_path, env=env, stdin=stdin, capture_output=True, text=True)

    return run


def test_without_profiles_it_is_one_bootstrap_and_one_deployment(make):
    done = make("", "deploy", "--target", "", "--profile", "mine", "--ci")
    assert (done.returncode, done.stdout) == (0, "bootstrap --profile mine --ci\ndeploy --all --profile mine --ci\n")


def test_each_target_gets_its_own_profile_and_one_that_fails_stops_no_other(make):
    done = make(SETTINGS.replace(', profile = "platform"', ""), "deploy", "--profile", "mine")
    assert done.stdout.splitlines() == [
        "synth --quiet",
        "bootstrap aws://111111111111/us-east-1 --profile mine --app cdk.out",
        "deploy GpuWarden-111111111111-us-east-1 --profile mine --app cdk.out",
        "bootstrap aws://222222222222/us-east-1 --profile lab --app cdk.out",
        "bootstrap aws://333333333333/eu-west-1 --profile product --app cdk.out",
        "deploy GpuWarden-333333333333-eu-west-1 --profile product --app cdk.out",
    ]
    assert (done.returncode, "make deploy TARGET=research" in done.stderr) == (1, True)


def test_a_target_limits_it_and_a_misspelt_one_does_nothing(make):
    assert (
        make(SETTINGS, "destroy", "--target", "Product").stdout
        == "destroy GpuWarden-333333333333-eu-west-1 --profile product\n"
    )
    done = make(SETTINGS, "destroy", "--target", "prodct")
    assert (done.returncode, done.stdout, "did you mean product" in done.stderr) == (1, "", True)


def test_a_profile_that_no_target_would_use_is_refused(make):
    done = make(SETTINGS, "destroy", "--profile", "product")
    assert (done.returncode, done.stdout, "TARGET=NAME" in done.stderr) == (1, "", True)


def test_a_fresh_clone_drops_caution_only_with_yes(make, aws):
    aws.parameters[ACCOUNTS["mine"]] = published(CAREFUL)
    done = make("", "deploy")
    assert (done.returncode, done.stdout, "add --yes to ARGS" in done.stderr) == (1, "", True)
    assert done.stderr.splitlines()[1:4] == [
        "! dry_run: true -> false",
        '! policy "vision" is removed',
        "! the agent's rollout begins",
    ]
    assert "3 changes need consent" in done.stderr.splitlines()[-1]
    done = make("", "deploy", "--yes")
    assert (done.returncode, done.stdout, "! dry_run" in done.stderr) == (0, "bootstrap\ndeploy --all\n", True)


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_a_terminal_is_asked(make, aws, answer, status):
    aws.parameters[ACCOUNTS["mine"]] = published(CAREFUL)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    done = make("", "deploy", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, "deploy" in done.stdout, "[y/N]" in done.stderr) == (status, not status, True)


def test_more_caution_is_shown_and_deployed(make, aws):
    aws.parameters[ACCOUNTS["mine"]] = published("")
    done = make('training.keep_stopped = "7d"', "deploy")
    assert (done.returncode, done.stderr) == (
        0,
        "Changes to account 111111111111, us-east-1:\n  training.keep_stopped: 4d -> 7d\n",
    )


def test_the_region_that_the_cdk_is_given_is_the_one_compared(make, aws):
    done = make("", "deploy", "--region", "eu-west-1")
    assert (aws.regions, done.stdout.splitlines()[-1]) == ({"eu-west-1"}, "deploy --all --region eu-west-1")


def test_a_target_that_loses_its_dry_run_is_left_out(make, aws):
    aws.parameters[ACCOUNTS["platform"]] = aws.parameters[ACCOUNTS["product"]] = published(
        SETTINGS.replace('profile = "platform"', "dry_run = true")
    )
    done = make(SETTINGS, "deploy", "--target", "platform,product")
    assert ("111111111111" in done.stdout, "deploy GpuWarden-333333333333" in done.stdout) == (False, True)
    assert (
        done.returncode,
        "Changes to platform (111111111111), us-east-1:\n! dry_run: true -> false" in done.stderr,
    ) == (1, True)


@pytest.mark.parametrize("cause", ["denied", "newer", "part missing", "other account"])
def test_settings_that_cannot_be_read_need_consent(make, aws, cause):
    stored = {"newer": {"unknown": 1}, "part missing": {"in_parts": 1}}
    if cause in stored:
        aws.parameters[ACCOUNTS["mine"]] = parameters_for("table", stored[cause])
    if cause == "denied":
        aws.error = "AccessDeniedException"
    other = 'stack.targets = [{ account = "222222222222", region = "us-east-1" }]'
    done = make(other if cause == "other account" else "", "deploy")
    assert (done.returncode, done.stdout, "could not be read" in done.stderr) == (1, "", True)


NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.mark.parametrize(
    ("variables", "cdk_json", "used"),
    [
        (NO_KEYS | {"AWS_PROFILE": "product", "AWS_DEFAULT_PROFILE": "lab"}, {}, "product"),
        (NO_KEYS | {"AWS_PROFILE": "", "AWS_DEFAULT_PROFILE": "lab"}, {}, "lab"),
        ({"AWS_PROFILE": "product"}, {}, "mine"),
        ({"AWS_ACCESS_KEY_ID": None, "AMAZON_ACCESS_KEY_ID": ACCOUNTS["lab"], "AWS_PROFILE": "product"}, {}, "lab"),
        ({"AWS_PROFILE": "lab"}, {"profile": "product"}, "product"),
        ({"CDK_PROFILE": "lab"}, {"profile": "product"}, "lab"),
    ],
)
def test_the_account_that_the_cdk_chooses_is_the_one_compared(make, aws, tmp_path, variables, cdk_json, used):
    aws.parameters[ACCOUNTS[used]] = published(CAREFUL)
    (tmp_path / "cdk.json").write_text(json.dumps(cdk_json))
    done = make("", "deploy", **variables)
    assert done.stderr.startswith(f"Changes to account {ACCOUNTS[used]}, us-east-1:\n! dry_run")


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [(["--profile", "prodct"], {}, "prodct"), ([], {"AWS_REGION": None, "AWS_DEFAULT_REGION": None}, "No region")],
)
def test_an_unknown_profile_or_region_is_an_error_even_with_yes(make, arguments, variables, cause):
    done = make("", "deploy", "--yes", *arguments, **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "--yes" not in done.stderr


@pytest.mark.parametrize(
    "source", ["cdk.json", "cdk.context.json", "home/.cdk.json", "--context=", "--c ", "-vc ", "variable"]
)
def test_the_file_that_the_context_names_is_the_one_compared(make, aws, tmp_path, source):
    aws.parameters[ACCOUNTS["mine"]] = published(CAREFUL)
    (tmp_path / "bold.toml").write_text("")
    (tmp_path / "home").mkdir()
    key = "gpu-warden:settings"
    context = {key: "bold.toml"}
    if source.endswith(".json"):
        (tmp_path / source).write_text(json.dumps(context if "context" in source else {"context": context}))
    options = ["-c", f"{key}=gpu-warden.toml", *f"{source}{key}=bold.toml".split()] if source.startswith("-") else []
    done = make(CAREFUL, "deploy", *options, CDK_CONTEXT=f"{key}=bold.toml" if source == "variable" else None)
    assert "! dry_run: true -> false" in done.stderr


@pytest.mark.parametrize("built_from", ["", "".join(VISION.replace("vision", f"t{n}") for n in range(99))], ids=len)
def test_another_app_needs_consent_unless_it_was_built_from_the_same_settings(make, tmp_path, built_from):
    (tmp_path / "built.toml").write_text(built_from)
    context = {"gpu-warden:settings": str(tmp_path / "built.toml"), "aws:cdk:bundling-stacks": []}
    app = App(outdir=str(tmp_path / "built"), context=context)
    add_stacks(app)
    app.synth()
    assert make(built_from, "deploy", "--app", "built").returncode == 0
    for other in ("built", "python other.py", "cd ../clone && python infra/app.py"):
        done = make(CAREFUL, "deploy", "-a", other)
        assert done.returncode == 1
        assert f'! The app "{other}"' in done.stderr


def test_what_is_deployed_is_what_was_just_synthesised(make):
    done = make(SETTINGS, "deploy", "--target", "product", "-o", "elsewhere")
    assert "--app elsewhere" in done.stdout.splitlines()[-1]


def asks(old, new):
    found = changes(parse_settings(old), parse_settings(new))
    assert found
    return any(change.needs_consent for change in found)


@pytest.mark.parametrize(
    ("careful", "bold"),
    [
        ("dry_run = true", ""),
        ("dry_run = true", "dry_run = true\nmetrics.install_agent = true"),
        ("max_actions_per_sweep = 0", ""),
        ("", "idle.gpu_percent = 6"),
        ("", 'dev.idle_after = "30m"'),
        ("", 'training.keep_snapshots = "1d"'),
        ("", "slack.enabled = false"),
        ("", 'host_check.local_data = "erase"'),
        ('host_check.local_data = "hold"', ""),
        ("host_check.save_skip = []", ""),
        (VISION + "terminate = false", ""),
        (VISION + 'idle_after = "never"', VISION + 'idle_after = "2h"'),
        (VISION + 'idle_after = "never"', VISION),
        (VISION + 'local_data = "hold"', VISION),
        (VISION, VISION + 'stop_stuck_after = "6h"'),
    ],
)
def test_only_the_bolder_way_is_asked_about(careful, bold):
    assert (asks(careful, bold), asks(bold, careful)) == (True, False)


@pytest.mark.parametrize(
    ("settings", "other"),
    [
        ("", 'timezone = "Asia/Tokyo"'),
        ("", 'holidays = ["2027-12-24"]'),
        ("", "host_check.enabled = false"),
        ("", '[[cluster]]\nname = "research"'),
        (VISION, VISION + 'idle_after = "2h"'),
        (VISION, VISION.replace('team = "vision"', 'team = "v*"')),
        (VISION + SPEECH, SPEECH + VISION),
        (VISION, SPEECH + VISION),
    ],
)
def test_what_is_unsure_is_asked_about_both_ways(settings, other):
    assert (asks(settings, other), asks(other, settings)) == (True, True)


def test_the_digest_needs_no_consent_and_a_spelt_out_default_is_no_change():
    assert not asks("", "digest.hour = 7")
    assert changes(parse_settings(""), parse_settings('dev.idle_after = "1h"')) == []


def test_a_move_of_the_hub_needs_consent(make, aws):
    aws.parameters[ACCOUNTS["platform"]] = published(SETTINGS)
    done = make(SETTINGS.replace('hub = "platform"', 'hub = "research"'), "deploy", "--target", "platform")
    assert done.returncode == 1
    assert "deploy" not in done.stdout
    assert "! stack.hub: platform (111111111111), us-east-1 -> research (222222222222), us-east-1" in done.stderr
    assert "erases Slack's signing secret" in done.stderr


def test_a_hub_is_known_by_its_account_and_region_and_only_if_it_was_published():
    without = SETTINGS.replace('hub = "platform"', "")
    assert asks(SETTINGS, without)
    assert asks(SETTINGS, SETTINGS.replace("us-east-1", "us-west-2"))
    assert changes(parse_settings(SETTINGS), parse_settings(SETTINGS.replace("platform", "core"))) == []
    assert changes(parse_settings(without), parse_settings(SETTINGS)) == []


def test_a_cluster_is_not_removed_unless_its_servers_are_known_to_be_awake(make, aws):
    """This stand-in has no table."""
    aws.parameters[ACCOUNTS["mine"]] = published('cluster = [{ name = "research" }]')
    removed = make("", "deploy", "--yes")
    assert removed.stdout == ""
    assert "could not be woken" in removed.stderr
    assert make('cluster = [{ name = "research" }, { name = "new" }]', "deploy", "--yes").returncode == 0
