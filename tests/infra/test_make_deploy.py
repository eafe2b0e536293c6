"""What `make deploy` asks of the CDK. A stand-in for `cdk` notes its arguments, and fails for the profile `lab`."""

import os
import subprocess
import sys

import pytest

from tests.company import SETTINGS
from tests.infra.conftest import ROOT


@pytest.fixture
def make(tmp_path):
    (tmp_path / "cdk").write_text('#!/bin/sh\necho "$*"\ncase "$*" in *"--profile lab"*) exit 1;; esac\n')
    (tmp_path / "cdk").chmod(0o755)

    def run(settings, *arguments):
        (tmp_path / "gpu-warden.toml").write_text(settings)
        command = [sys.executable, ROOT / "infra/deploy.py", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": str(tmp_path)}, capture_output=True, text=True
        )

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
