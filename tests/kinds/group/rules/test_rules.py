from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Hardware, Host, Power, Volume
from gpu_warden.core.facts.signals import Point, Series, gpu_signal
from gpu_warden.core.observation import Missing
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.group.kind import GroupKind
from gpu_warden.kinds.group.rules.decision import GroupObservation, GroupState, Need
from gpu_warden.kinds.group.rules.facts import ZERO, Details, Group, Member, Place, Sizes
from gpu_warden.kinds.group.rules.lifecycle import decide

NIGHT = datetime(2027, 1, 12, 22, tzinfo=UTC)
HOURS = "gpu-warden:hours"
GROUP = Group(name="serving", created=NIGHT - 9 * DAY, sizes=Sizes(1, 1), maximum=4, places={"i-1": Place()})
HOST = Host(id="i-1", type="g5.xlarge", power=Power.RUNNING, booted=NIGHT - 9 * HOUR)
SETTINGS = Settings()


def observed(
    now=NIGHT, *, tags=None, member_tags=None, host=HOST, group=GROUP, settings=SETTINGS, lag=1, quiet=120, gpus=1
):
    """Its one member has been quiet for `quiet` minutes."""
    tags = {"gpu-warden": "inference", HOURS: "daily 08:00-20:00"} | (tags or {})
    tags = {key: value for key, value in tags.items() if value is not None}
    member_tags = member_tags or {}
    own = resolve_policy({"gpu-warden": "inference"} | member_tags, settings, now)
    points = [Point(now - back * MINUTE, 90 if back > quiet else 0) for back in range(120, lag - 1, -1)]
    return GroupObservation(
        resource=Resource("group/serving", "serving", hourly=1, tags=tags),
        policy=resolve_policy(tags, settings, now, roles=GroupKind.roles, needs_own_hours=True),
        state=GroupState(),
        now=now,
        group=replace(group, tags=tags),
        members=[Member(host=replace(host, tags=member_tags), policy=own, hardware=Hardware(gpus, 4), hourly=1)],
        signals={"i-1": [gpu_signal(Series(now - 2 * HOUR, points), settings.idle)]},
        details=Details(),
    )


def after_a_warning(minutes, at=NIGHT, **changes):
    warned = decide(observed(at)).delivered(at, None).state
    return decide(replace(observed(at + minutes * MINUTE, **changes), state=warned))


def with_policy(**values):
    return Settings.model_validate({"policy": [{"name": "lab", "match": {"team": "lab"}, **values}]})


@pytest.mark.parametrize(
    ("code", "changes"),
    [
        ("no-hours", {"tags": {HOURS: None}}),
        ("no-hours", {"tags": {HOURS: None, "team": "lab"}, "settings": with_policy(hours="daily 08:00-20:00")}),
        ("stop-only", {"tags": {HOURS: "daily 08:00-20:00 stop-only"}}),
        ("always-open", {"tags": {HOURS: "daily 00:00-24:00"}}),
        ("managed", {"tags": {"eks:nodegroup-name": "gpu"}}),
        ("managed", {"tags": {"k8s.io/cluster-autoscaler/enabled": "true"}}),
        ("managed", {"member_tags": {"AWSBatchServiceTag": "batch"}}),
        ("scheduler", {"tags": {"Schedule": "office"}}),
        ("no-gpu", {"gpus": 0}),
        ("prepaid", {"host": replace(HOST, prepaid="a Capacity Reservation")}),
        ("in-a-job", {"member_tags": {"gpu-warden:job": "tune"}}),
        ("in-a-job", {"member_tags": {"ray-cluster-name": "tune"}}),
        ("in-a-job", {"tags": {"gpu-warden:job": "tune"}}),
        ("member-opted-out", {"member_tags": {"gpu-warden": "watch"}}),
        ("member-opted-out", {"member_tags": {"gpu-warden": "dev"}}),
        ("member-opted-out", {"member_tags": {"gpu-warden:idle-after": "never"}}),
        ("member-opted-out", {"member_tags": {"team": "lab"}, "settings": with_policy(dry_run=True)}),
        ("member-snoozed", {"member_tags": {"gpu-warden:snooze-until": "2027-01-14T00:00"}}),
        ("member-tag", {"member_tags": {"gpu-warden:snoze-until": "2027-01-14T00:00"}}),
        ("keeps-its-disk", {"member_tags": {"gpu-warden:local-disk": "save"}}),
        ("keeps-its-disk", {"tags": {"gpu-warden:local-disk": "hold"}}),
        ("keeps-its-disk", {"member_tags": {"team": "lab"}, "settings": with_policy(local_data="hold")}),
        ("spaces", {"tags": {"gpu-warden": "inference "}}),
        ("member-hours", {"member_tags": {HOURS: "daily 08:00-23:00"}}),
        ("member-hours", {"member_tags": {HOURS: "daily 06:00-20:00"}}),
        ("leaves-volumes", {"host": replace(HOST, volumes=(Volume("vol-1", "/dev/sdf", False, False),))}),
        ("tag", {"tags": {"gpu-warden": "dev"}}),
    ],
)
def test_each_obstacle_is_one_finding_with_a_fix_and_ends_a_warning(code, changes):
    decision = after_a_warning(10, **changes)
    assert decision.action is Action.KEEP
    assert [finding.code for finding in decision.findings] == [code]
    assert decision.findings[0].advice
    assert decision.state.warned is None


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tags": {"Schedule": "off"}},
        {"member_tags": {HOURS: "daily 08:00-21:00"}},
        {"member_tags": {"aws:ec2:fleet-id": "fleet-1", "gpu-warden:local-disk": "erase"}},
        {"member_tags": {"gpu-warden:snooze-until": "2027-01-01T00:00"}},
    ],
)
def test_these_are_no_obstacles(changes):
    assert after_a_warning(10, **changes).action is Action.STOP


@pytest.mark.parametrize(
    ("minutes", "changes", "verdict", "action"),
    [
        (5, {}, Verdict.WARNED, Action.KEEP),
        (9, {"lag": 6}, Verdict.FINISHING, Action.KEEP),
        (10, {"lag": 9}, Verdict.UNKNOWN, Action.KEEP),
        (10, {"quiet": 8}, Verdict.DUE, Action.WARN),
        (45, {}, Verdict.DUE, Action.WARN),
        (10, {"group": replace(GROUP, sizes=Sizes(0, 1))}, Verdict.DUE, Action.WARN),
        (
            10,
            {"group": replace(GROUP, places={"i-1": Place(), "i-2": Place("Pending")})},
            Verdict.CHANGING,
            Action.KEEP,
        ),
        (10, {"group": replace(GROUP, places={"i-1": Place(), "i-2": Place()})}, Verdict.CHANGING, Action.KEEP),
        (10, {"tags": {"gpu-warden:idle-after": "never"}}, Verdict.EXEMPT, Action.KEEP),
    ],
)
def test_a_warning_alone_is_not_enough(minutes, changes, verdict, action):
    decision = after_a_warning(minutes, **changes)
    assert decision.verdict is verdict
    assert decision.action is action


def test_it_does_not_go_a_minute_before_closing():
    assert after_a_warning(9.5, at=NIGHT - 130 * MINUTE).verdict is Verdict.WARNED


@pytest.mark.parametrize(("before_opening", "action"), [(65, Action.WARN), (55, Action.KEEP), (10, Action.KEEP)])
def test_it_is_not_warned_if_it_would_come_back_within_half_an_hour(before_opening, action):
    assert decide(observed(NIGHT + 10 * HOUR - before_opening * MINUTE)).action is action


@pytest.mark.parametrize(
    ("changes", "needed"),
    [
        ({}, 5),
        ({"host": replace(HOST, booted=NIGHT - 100 * MINUTE)}, 50),
        ({"member_tags": {"gpu-warden:idle-after": "90m"}}, 80),
    ],
)
def test_the_window_is_longer_for_a_late_member_or_one_that_asks(changes, needed):
    assert decide(observed(quiet=needed - 1, **changes)).verdict is Verdict.QUIET
    assert decide(observed(quiet=needed, **changes)).action is Action.WARN


def test_it_reads_nothing_by_day_and_no_details_while_it_works():
    assert decide(replace(observed(NIGHT - 6 * HOUR), signals=None, details=None)).verdict is Verdict.MANAGED
    assert decide(replace(observed(quiet=0), details=None)).verdict is Verdict.WORKING
    with pytest.raises(Missing) as missing:
        decide(replace(observed(), details=None))
    assert missing.value.need is Need.DETAILS


@pytest.mark.parametrize(
    ("present", "maximum", "restored"),
    [(ZERO, 9, Sizes(2, 3)), (ZERO, 1, Sizes(1, 1)), (Sizes(0, 1), 9, Sizes(2, 3)), (Sizes(4, 5), 9, Sizes(4, 5))],
)
def test_sizes_are_raised_and_never_lowered(present, maximum, restored):
    assert replace(GROUP, sizes=present, maximum=maximum).restored(Sizes(2, 3)) == restored


@pytest.mark.parametrize(
    ("marker", "sizes"),
    [
        ("min=1 desired=2 created=2027-01-03T22:00:00Z", Sizes(1, 2)),
        ("min=1 desired=2 created=2027-01-04T22:00:00Z", None),
        ("min=3 desired=2 created=2027-01-03T22:00:00Z", None),
        ("1-2", None),
    ],
)
def test_a_marker_counts_only_if_it_is_whole_and_of_this_group(marker, sizes):
    assert replace(GROUP, tags={"gpu-warden:own-sizes": marker}).marked_sizes == sizes
