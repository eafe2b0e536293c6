import re
from pathlib import Path

import pytest

from gpu_warden.cli.find_waste.demo import SHORT_REASONS
from gpu_warden.demo.nightly import OUTGROWN


def test_the_demo_fits_70_lines_of_a_narrow_terminal(cli, narrow):
    out = cli("demo").out
    assert (len(out.splitlines()) <= 70, max(map(len, out.splitlines()))) == (True, 80)
    assert re.findall(r"│ [⏰✅🔍] (.*?) +│", out) == ["vision-dev stops in 10m", "vision-dev was stopped"]
    for line in (
        r"Fri 18:00 +llm-finetune +terminated +Its job succeeded",
        r"Fri 20:00 +vision/sketches +parked",
        r"Fri 20:10 +chat .* runs 0 instances",
        r"Sat 08:00 +office-box +started +It got a g5.4xlarge in a shortage",
        r"ablation .* working",
        r"dead-agent .* unknown",
        r"4 others .* no gpu-warden tag",
        r"\$1,4\d\d\.\d\d net",
    ):
        assert re.search(line, out), line
    picture = (Path(__file__).parents[3] / "docs/warning.svg").read_text()
    as_one_line = " ".join(out.replace("│", " ").split())
    assert [words for words in re.findall(r">([^<]+)</text>", picture) if words not in as_one_line] == []


def test_the_full_demo_tells_an_evening_a_night_and_a_morning(cli):
    result = cli("demo", "--full")
    for line in (
        r"Fri 18:20 +vision-dev +stopped",
        r"llm-finetune +terminated",
        r"crashed-run +stopped",
        r"demo-prep +cancelled",
        r"Fri 20:05 +office-box +stopped",
        r"Sat 08:10 +office-box +put-back",
        r"Sat 08:00 +office-box +started",
        r"vision/sketches was parked",
        r"Sat 08:00 +vision/sketches +woken",
        r"Parking freed 12.0 GPU-hours",
        r"Fri 20:10 +chat .* runs 0",
        r"Sat 07:50 +chat .* runs 2",
        r"ranker cannot scale to zero",
        r"ablation .* working",
        r"etl-loader .* working",
        r"dead-agent .* unknown",
        r"\$1,4\d\d\.\d\d net",
    ):
        assert re.search(line, result.out), line
    assert "crashed-run was terminated" not in result.out
    for (name, _), beginning in SHORT_REASONS.items():
        assert re.search(rf"{name} +\w+ +{beginning}\b", result.out), beginning


def test_the_jobs_story_names_exactly_two_regions_in_each_service(cli):
    data = cli("jobs", "--demo", "--json", "--by", "team").data
    named = {(task["service"], task["task"][-9:]): task["problems"] for task in data["tasks"] if task["problems"]}
    assert (len(data["tasks"]), len(data["groups"])) == (120, 3)
    services = ("sagemaker", "batch", "kubernetes")
    assert named.keys() == {(service, region) for service in services for region in OUTGROWN}
    for (problem,) in named.values():
        assert (problem["headline"], problem["gpu_hours_a_run"]) == ("runs out of memory", pytest.approx(2.5))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("status", "terminate at Tue 19 Jan"),
        ("explain vision-dev", "idle for 45m"),
        ("showback", "llm-finetune"),
        ("audit", "You could save"),
        ("doctor", "FAIL  dead-agent"),
        ("savings --by team", "language"),
        ("backtest --idle-after 1h", "91.4%"),
        ("jobs --since 3d", "runs out of memory"),
        ("workloads", "pricing/region-31 (airflow): Of 1 affected run"),
    ],
)
def test_each_read_only_command_works_without_an_account_and_in_a_narrow_terminal(cli, narrow, command, words):
    out = cli(*command.split(), "--demo").out
    assert words in out
    assert not re.search(r"\bi-[0-9a-f]{1,16}\b", out), "an id is split over two lines"


def test_the_html_audit_has_every_section(cli, tmp_path):
    assert cli("audit", "--demo", "--html", "audit.html").status == 0
    page = (tmp_path / "audit.html").read_text()
    for words in (
        "simulated",
        "<svg",
        "By team",
        "untagged-host: forgotten run",
        "old-experiment",
        "imagenet-copy",
        "gpu-box-before-upgrade",
        "region-07 (sagemaker)",
        "each runs out of memory",
    ):
        assert words in page
