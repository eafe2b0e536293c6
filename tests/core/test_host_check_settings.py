import pytest

from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.on_host.sizes import format_bytes
from tests.core.builders import DEV, policy

TARGETS = """
stack.targets = [{ account = 111122223333, region = "us-east-1" }, { account = 111122223333, region = "eu-west-1" }]
"""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('host_check.local_data = "keep"', "'erase', 'hold' or 'save'"),
        ('host_check.save_bucket = "mine/prefix"', "a bucket's name"),
        (f'host_check.save_bucket = "saved-{{account}}"\n{TARGETS}', "each target makes its own"),
        *((f"host_check.save_skip = ['{name}']", "the end of a path") for name in ("/a", "a//b", "$(id)", "{{x}}")),
        *((f"host_check.save_skip = ['{name}']", "skip everything") for name in ("*", "*/*")),
        ('host_check.keep_saved = "1d"', "between 4d and"),
        ("host_check.save_limit_gb = 0", "greater than 0"),
    ],
)
def test_settings_that_could_not_keep_local_data_are_refused(text, words):
    with pytest.raises(Unreadable, match=words):
        parse_settings(text)


def test_with_no_settings_hosts_are_asked_and_measured_and_their_disks_are_saved():
    settings = parse_settings("")
    assert settings.host_check.enabled
    assert settings.host_check.local_data == "save"
    assert settings.metrics.install_agent


@pytest.mark.parametrize(("tag", "wanted"), [(None, "hold"), (" Erase ", "erase"), ("SAVE", "save")])
def test_a_hosts_own_tag_beats_its_policy(tag, wanted):
    tags = DEV | ({"gpu-warden:local-disk": tag} if tag else {})
    assert policy(tags, settings='policy = [{ name = "all", local_data = "hold" }]').local_data == wanted


@pytest.mark.parametrize("tag", [{"gpu-warden:local-disk": "earse"}, {"gpu-warden:local_disk": "hold"}])
def test_a_misspelt_choice_leaves_the_host_alone(tag):
    found = policy(DEV | tag)
    assert found.role is None
    assert "did you mean" in found.problem


def test_a_bucket_is_read_as_people_write_it():
    settings = parse_settings(f'host_check.save_bucket = " S3://Saved-{{Account}}-{{region}}/"\n{TARGETS}')
    assert settings.host_check.bucket_in("111122223333", "eu-west-1") == "saved-111122223333-eu-west-1"


def test_sizes():
    assert list(map(format_bytes, (1, 999, 1_000, 40 * 10**9, 3_149 * 10**9))) == [
        "1 byte",
        "999 bytes",
        "1 kB",
        "40 GB",
        "3.1 TB",
    ]
