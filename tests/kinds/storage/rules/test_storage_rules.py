import shlex
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.storage import saving_of
from gpu_warden.core.money.storage_rates import S3_STANDARD
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY
from gpu_warden.kinds.storage.rules.backup_advice import backup_line
from gpu_warden.kinds.storage.rules.backups import GpuHosts, Image, Snapshot, old_backups, with_lone_ones_marked
from gpu_warden.kinds.storage.rules.buckets import Bucket, bucket_line, needs_tiering
from gpu_warden.kinds.storage.rules.lustre import FileSystem, idle_line
from gpu_warden.kinds.storage.rules.shared import Context
from gpu_warden.kinds.storage.rules.volumes import Volume, judge_volumes

NOW = datetime(2027, 1, 12, tzinfo=UTC)
LONG_AGO = NOW - 200 * DAY
CONTEXT = Context(NOW, lambda rate: rate.fallback, ["--region", "us-east-1"])


def volume_lines(kind, gigabytes, **traits):
    volume = Volume(resource=Resource("vol-1", type=kind), gigabytes=gigabytes, **traits)
    return judge_volumes([volume], {"i-stopped"}, CONTEXT).lines


def snapshot(name, tags=None, **traits):
    usual = {"began": LONG_AGO, "gigabytes": 100, "volume_id": f"vol-{name}"}
    return Snapshot(resource=Resource(name, tags=tags or {}, kind="snapshot"), **usual | traits)


def image(name, *snapshots, **traits):
    return Image(resource=Resource(name, kind="image"), snapshot_ids=snapshots, **{"last_used": LONG_AGO} | traits)


def backups(snapshots, images=()):
    found = old_backups(snapshots, images, NOW)
    return {backup.resource.id: [each.resource.id for each in backup.snapshots] for backup in found}


@pytest.mark.parametrize(
    ("kind", "gigabytes", "iops", "cost", "saving", "flags"),
    [
        ("gp2", 100, 300, 10, 1.88, "--iops 3000 --throughput 128"),
        ("gp2", 500, 1500, 50, 5, "--iops 3000 --throughput 250"),
        ("gp2", 2000, 6000, 200, 20, "--iops 6000 --throughput 250"),
        ("gp2", 8000, 16_000, 800, 90, "--iops 16000 --throughput 250"),
        ("io1", 400, 16_000, 1090, 978, "--iops 16000 --throughput 500"),
        ("io1", 2000, 64_000, 4410, 3910, "--iops 64000 --throughput 1000"),
    ],
)
def test_gp3_keeps_the_performance_and_pays_for_it(kind, gigabytes, iops, cost, saving, flags):
    (line,) = volume_lines(kind, gigabytes, iops=iops)
    assert (line.cost, line.saving) == pytest.approx((cost, saving))
    assert flags in line.command


@pytest.mark.parametrize(
    ("gigabytes", "traits"),
    [(8, {}), (500, {"hosts": ("i-stopped",)}), (500, {"can_be_gp3": False}), (500, {"is_managed": True})],
)
def test_some_gp2_volumes_get_no_advice(gigabytes, traits):
    assert volume_lines("gp2", gigabytes, **traits) == []


@pytest.mark.parametrize(
    ("kind", "traits", "cost", "saving", "is_upper_bound"),
    [
        ("gp2", {}, 100, 50, False),
        ("gp3", {"iops": 4000, "mib_a_second": 225}, 89, 39, False),
        ("sc1", {}, 15, 15, True),
        ("gp3a", {}, None, None, False),
        ("io2", {"iops": 40_000}, None, None, False),
    ],
)
def test_an_unattached_volume_has_one_line_that_is_net_of_its_snapshot(kind, traits, cost, saving, is_upper_bound):
    (line,) = volume_lines(kind, 1000, is_unattached=True, **traits)
    assert (line.cost, line.saving) == pytest.approx((cost, saving))
    assert (line.pattern, line.saving_is_upper_bound) == ("unattached volume", is_upper_bound)


@pytest.mark.parametrize(
    "traits",
    [
        {"began": NOW - 89 * DAY},
        {"is_ours": True},
        {"is_standard": False},
        {"tags": {"aws:backup:source-resource": "x"}},
        {"tags": {"aws:dlm:lifecycle-policy-id": "x"}},
        {"tags": {"CSIVolumeSnapshotName": "x"}},
        {"description": "This snapshot is created by the AWS Backup service."},
    ],
)
def test_a_snapshot_that_is_young_or_anothers_is_left_alone_and_so_is_its_image(traits):
    assert backups([snapshot("a", **traits)]) == {}
    assert backups([snapshot("a", **traits), snapshot("b")], [image("ami", "a", "b")]) == {}


def test_no_snapshot_is_counted_twice():
    images = [image("first", "a", "b"), image("second", "b", "c"), image("launched", "d", last_used=NOW - DAY)]
    images.append(image("protected", "e", is_protected=True))
    assert backups(list(map(snapshot, "abcdef")), images) == {"first": ["a"], "second": ["c"], "f": ["f"]}


def test_only_a_volumes_only_snapshot_is_advised_into_the_archive():
    snapshots = [snapshot("a"), snapshot("b", volume_id="vol-2"), snapshot("c", volume_id="vol-2")]
    lines = [backup_line(each, "", CONTEXT) for each in old_backups(with_lone_ones_marked(snapshots), [], NOW)]
    assert [(line.cost, line.saving, bool(line.command)) for line in lines] == [(5, 3.75, True), *[(5, 5, False)] * 2]
    assert saving_of(lines) == (0, 13.75)


@pytest.mark.parametrize(
    ("words", "is_tied"), [("p4d.24xlarge root", True), ("CUDA 12", True), ("barracuda", False), ("postgres", False)]
)
def test_words_tie_a_snapshot_to_a_host_that_is_gone(words, is_tied):
    (backup,) = old_backups([snapshot("a", description=words)], [], NOW)
    assert bool(GpuHosts([]).tie(backup)) is is_tied


@pytest.mark.parametrize(
    ("rule", "is_needed"),
    [
        ({"Transitions": [{"Days": 30}]}, False),
        ({"Transitions": [{"Days": 30}], "Status": "Disabled"}, True),
        ({"AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1}}, True),
        ({"Expiration": {"Days": 7}, "Filter": {"Prefix": ""}}, False),
        ({"Expiration": {"Days": 7}, "Filter": {"Prefix": "tmp/"}}, True),
        ({"Expiration": {"Days": 365}}, True),
    ],
)
def test_which_rules_make_tiering_needless(rule, is_needed):
    assert needs_tiering([{"Status": "Enabled"} | rule]) is is_needed


def test_a_bucket_beyond_the_first_tier_of_prices_has_only_an_upper_bound():
    assert [bucket_line(Bucket("b", size), CONTEXT).cost_is_upper_bound for size in (50_000, 60_000)] == [False, True]


@pytest.mark.parametrize(
    ("deployment", "linked", "verb"),
    [
        ("PERSISTENT_2", {"fs-1"}, "create-data-repository-task"),
        ("PERSISTENT_2", set(), "create-backup"),
        ("PERSISTENT_2", None, ""),
        ("SCRATCH_2", set(), ""),
    ],
)
def test_a_file_system_is_copied_in_the_way_that_it_allows(deployment, linked, verb):
    line = idle_line(FileSystem(resource=Resource("fs-1", type=deployment), gigabytes=1200), linked, CONTEXT)
    assert "".join(line.command.split()[2:3]) == verb


def test_a_file_system_needs_both_readings_for_nearly_all_the_week():
    week = [Point(NOW, 0)] * 168
    system = FileSystem(resource=Resource("fs-1"), gigabytes=1200, reads=week, writes=week)
    assert (system.can_be_judged, replace(system, writes=week[:150]).can_be_judged) == (True, False)


def test_values_in_a_command_stay_text():
    context = replace(CONTEXT, flags=["--profile", "my team"])
    assert shlex.split(context.command("s3 ls {}", "a'; b {}")) == [
        "aws",
        "s3",
        "ls",
        "a'; b {}",
        "--profile",
        "my team",
    ]


@pytest.mark.parametrize(("prefix", "fits"), [("", True), ("EU-", True), ("APS2-", True), ("EU-Tables-", False)])
def test_a_price_is_found_by_its_whole_usage_type(prefix, fits):
    assert S3_STANDARD.fits({"usagetype": f"{prefix}TimedStorage-ByteHrs"}) is fits
