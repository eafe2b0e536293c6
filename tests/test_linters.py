"""The linters choose the rules by their paths, so a move could take a rule out of their sight."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(sys.executable).parent
PURE_NAMES = {"core", "rules", "model", "decide", "findings"}


def rule_files(package):
    files = (path.relative_to(package) for path in package.rglob("*.py") if path.name != "__init__.py")
    return sorted(path for path in files if PURE_NAMES & set(path.with_suffix("").parts))


def with_line_in_every_rule(folder, line):
    package = folder / "functions/gpu_warden"
    shutil.copytree(ROOT / "functions/gpu_warden", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    rules = rule_files(package)
    assert len(rules) > 100
    for rule in rules:
        with (package / rule).open("a") as file:
            file.write(line)
    return rules


def complaints(folder, program, *arguments):
    environment = os.environ | {"PYTHONPATH": str(folder / "functions"), "COLUMNS": "300"}
    result = subprocess.run(
        [PROGRAMS / program, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1, result.stderr
    return result.stdout


def test_no_rule_can_import_boto3_or_the_clock(tmp_path):
    rules = with_line_in_every_rule(tmp_path, "import boto3\nimport gpu_warden.clock\n")

    said = complaints(tmp_path, "lint-imports", "--contract", "purity", "--no-cache")

    for rule in rules:
        module = ".".join(rule.with_suffix("").parts)
        assert f"gpu_warden.{module} -> boto3" in said
        assert f"gpu_warden.{module} -> gpu_warden.clock" in said


def test_no_rule_can_read_the_time_itself(tmp_path):
    rules = with_line_in_every_rule(tmp_path, "import datetime as dt\ndt.datetime.now(dt.UTC)\n")

    said = complaints(tmp_path, "ruff", "check", "--select=TID251", "--output-format=concise", "--no-cache")

    for rule in rules:
        assert f"functions/gpu_warden/{rule}:" in said


def test_every_function_that_decides_lies_where_the_linters_look():
    package = ROOT / "functions/gpu_warden"
    deciders = {
        path.relative_to(package) for path in (package / "kinds").rglob("*.py") if "\ndef decide" in path.read_text()
    }

    assert len(deciders) >= 6
    assert deciders <= set(rule_files(package))
