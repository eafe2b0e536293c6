import pytest

from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.units import HOUR, MINUTE
from tests.core.builders import DEV, OFFICE_HOURS, at, policy

VISION = {**DEV, "team": "vision"}


def table(name="vision", match='team = "vision"', lines=""):
    return f'[[policy]]\nname = "{name}"\nmatch = {{ {match} }}\n{lines}\n'


def test_a_tag_beats_the_first_matching_policy_which_beats_the_defaults():
    settings = table(lines='idle_after = "2h"') + table("rest", "", 'idle_after = "3h"\ncpu_cores = 4')
    assert policy(VISION | {"gpu-warden:idle-after": "30m"}, settings=settings).idle_after == 30 * MINUTE
    assert policy(DEV, settings=settings).idle_after == 3 * HOUR
    first = policy(VISION, settings=settings)
    assert (first.idle_after, first.thresholds.cpu_cores) == (2 * HOUR, 0.75)


@pytest.mark.parametrize(
    ("match", "tags", "matches"),
    [
        ('Team = " VISION "', {" team": "Vision "}, True),
        ('team = "vis*"', {"team": "vision"}, True),
        ('team = "*"', {}, False),
        ('"cost-*" = 42', {"Cost-Centre": "42"}, True),
        ('team = "vision"', {"team": "speech", "Team": "vision"}, True),
        ('team = "vision"', {"team": "vision-2"}, False),
        ('team = "vision", env = "dev"', {"team": "vision"}, False),
        ('team = "v?sion*"', {"team": "vision"}, False),
        ('team = "[ml]*"', {"team": "[ML] core"}, True),
        ("gpu = true", {"gpu": "True"}, True),
    ],
)
def test_matching(match, tags, matches):
    assert bool(policy(DEV | tags, settings=table(match=match)).named.name) is matches


@pytest.mark.parametrize(
    ("instance_type", "matches"),
    [("p5.48xlarge", True), ("ml.p5.48xlarge", True), ("ml.g5.xlarge, ml.p5.4xlarge", True), ("p5e.48xlarge", False)],
)
def test_instance_types(instance_type, matches):
    settings = table(lines='instance_types = ["P5.*"]')
    assert bool(policy(VISION, settings=settings, instance_type=instance_type).named.name) is matches


@pytest.mark.parametrize("tags", [{}, {"gpu-warden": "off"}, {"gpu-warden": "dev", "gpu-warden:idle-after": "soon"}])
def test_a_policy_gives_neither_a_role_nor_hours_to_what_has_not_opted_in(tags):
    resolved = policy(tags | {"team": "vision"}, settings=table(lines='hours = "Mon-Fri 08:00-20:00"'))
    assert (resolved.role, resolved.hours) == (None, None)


def test_an_owners_idle_window_holds_outside_a_policys_hours_but_not_outside_their_own():
    tags = VISION | {"gpu-warden:idle-after": "6h"}
    settings = table(lines='hours = "daily 08:00-09:00"')
    assert policy(tags, settings=settings).after_hours_idle == 6 * HOUR
    assert policy(tags | OFFICE_HOURS, settings=settings).after_hours_idle == 15 * MINUTE


@pytest.mark.parametrize(("lines", "matches"), [("dry_run = true", True), ('idle_after = "15m"', False)])
def test_an_unknown_type_fits_only_a_policy_on_a_dry_run(lines, matches):
    settings = table(lines=f'instance_types = ["g5.*"]\n{lines}')
    assert bool(policy(VISION, settings=settings, instance_type="").named.name) is matches


def test_dry_run_only_adds_caution():
    assert policy(VISION, settings="dry_run = true\n" + table(lines="dry_run = false")).dry_run
    assert policy(VISION, settings=table(lines="dry_run = true")).dry_run
    assert not policy(DEV, settings=table(lines="dry_run = true")).dry_run


def test_a_policys_hours_are_in_the_configured_zone_and_a_tag_replaces_them():
    settings = 'timezone = "Asia/Tokyo"\n' + table(lines='hours = "daily 08:00-09:00"')
    assert policy(VISION, settings=settings).hours.next_opening(at("10:00")) == at("23:00")
    assert policy(VISION | OFFICE_HOURS, settings=settings).hours.next_closing(at("10:00")) == at("11:00")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (table(lines='idle_after = "2"'), """policy "vision": idle_after = '2': the number has no unit"""),
        (table(lines='idle_afer = "2h"'), 'policy "vision": idle_afer: no such setting (did you mean idle_after?)'),
        (table(lines='timezone = "UTC"'), 'policy "vision": timezone: no such setting in a policy'),
        (table(lines='hours = "9 to 5"'), 'policy "vision": hours'),
        (table(lines="cpu_cores = 0"), 'policy "vision": cpu_cores'),
        (table(lines='channel = "<!channel>"'), 'policy "vision": channel'),
        (table(lines='holidays = ["24.12.2027"]'), 'policy "vision": holidays: "24.12.2027" is neither a date'),
        (table(lines='instance_types = ["p5"]'), 'policy "vision": instance_types: "p5" can never match'),
        (table(lines="instance_types = []"), "can never match, because the list is empty"),
        (table(match='team = "a", Team = "b"'), "can never match, because it asks for two values of team"),
        (table(match='gpu-warden = "traning"'), '"traning" is not a role (did you mean training?)'),
        (table(match='team = ["a", "b"]'), "team needs one value"),
        (table("all", "") + table(), '"vision" can never match, because "all" comes first'),
        (table("v", 'team = "v*"') + table(match='Team = "vis*", env = "dev"'), 'because "v" comes first'),
        (table() + table("Vision", 'team = "speech"'), 'two policies are named "Vision"'),
        ('[[policy]]\nidle_after = "2h"', "policy number 1: name: Field required"),
        ('stack.targets = [{ name = "lab", account = "12", region = "eu-west-1" }]', 'with 0 (in target "lab")'),
        ("[stack]\nholidays = []", "must stand above the first [section]"),
        ('[policy]\nname = "vision"', "in double brackets"),
        pytest.param(table() * 1001, "the limit is 1,000", id="too many"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(settings, words):
    with pytest.raises(Unreadable) as refusal:
        parse_settings(settings)
    assert words in str(refusal.value)


def test_a_narrow_policy_may_come_before_a_wide_one():
    narrow = table("big", lines='instance_types = ["p5.*"]')
    assert len(parse_settings(narrow + table() + table("v", 'team = "v*"') + table("all", "")).policy) == 4
