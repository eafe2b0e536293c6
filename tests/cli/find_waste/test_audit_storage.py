import csv
import io
import json
import os
import subprocess
from fnmatch import fnmatchcase

import pytest
from botocore.validate import validate_parameters

from gpu_warden.aws.clients import as_tags
from gpu_warden.core.units import DAY, iso
from gpu_warden.operations.audit.auditor import READ_ACTIONS
from gpu_warden.simulator.services.base import Refused
from gpu_warden.simulator.services.cloudwatch import Series

GB = 2**30
GPU = {"Name": "gpu-box"}


def volume(aws, name, kind="gp3", size=1000, host="", tags=None, **more):
    attached = {"State": "in-use", "Attachments": [{"InstanceId": host}]} if host else {"State": "available"}
    described = {"VolumeId": name, "VolumeType": kind, "Size": size, "Iops": 3000, "Tags": as_tags(tags or {})}
    aws.ec2.other_volumes.append(described | attached | more)


def snapshot(aws, name, tags=GPU, **more):
    described = {"SnapshotId": name, "VolumeId": f"vol-{name}", "VolumeSize": 400, "State": "completed"}
    aws.ec2.other_snapshots.append(described | {"StartTime": aws.start - 200 * DAY, "Tags": as_tags(tags)} | more)


def image(aws, name, **more):
    snapshot(aws, f"snap-of-{name}")
    described = {"ImageId": name, "State": "available", "CreationDate": iso(aws.start - 200 * DAY)}
    disks = [{"Ebs": {"SnapshotId": f"snap-of-{name}"}}, {"VirtualName": "ephemeral0"}]
    aws.ec2.other_images.append(described | {"BlockDeviceMappings": disks} | more)


def lustre(aws, name, bytes_a_minute=100, **traits):
    how = {"DeploymentType": "PERSISTENT_2", "PerUnitStorageThroughput": 250}
    described = {"FileSystemId": name, "FileSystemType": "LUSTRE", "StorageCapacity": 2400, "LustreConfiguration": how}
    aws.fsx.file_systems.append(described)
    for metric in () if bytes_a_minute is None else ("DataReadBytes", "DataWriteBytes"):
        aws.cloudwatch.publish("AWS/FSx", metric, {"FileSystemId": name}, Series(lambda _: [bytes_a_minute], **traits))


def space(aws, name, size=500):
    storage = {"SpaceStorageSettings": {"EbsStorageSettings": {"EbsVolumeSizeInGb": size}}}
    aws.sagemaker.spaces.append({"DomainId": "d-simulated", "SpaceName": name, "SpaceSettingsSummary": storage})


def bucket(aws, name, size=10_000, rules=(), objects=5000):
    aws.s3.lifecycle_rules[name] = list(rules)
    for metric, kind, value in (
        ("BucketSizeBytes", "StandardStorage", size * GB),
        ("NumberOfObjects", "AllStorageTypes", objects),
    ):
        series = Series(lambda _, value=value: [value], lag=1440, turns=tuple)
        aws.cloudwatch.publish("AWS/S3", metric, {"BucketName": name, "StorageType": kind}, series)


@pytest.fixture
def littered(aws):
    volume(aws, "vol-loose", tags={"team": "vision"})
    volume(aws, "vol-old", "gp2", 2000, host="i-1")
    volume(aws, "vol-fast", "io1", 400, host="i-1", Iops=16_000)
    snapshot(aws, "snap-1", FullSnapshotSizeInBytes=100 * GB)
    image(aws, "ami-1")
    lustre(aws, "fs-1")
    space(aws, "thesis")
    bucket(aws, "checkpoints")
    aws.calls.writes.clear()
    return aws


EXPECTED = {
    "vol-loose": (80, 30),
    "vol-old": (200, 20),
    "vol-fast": (1090, 978),
    "snap-1": (5, 3.75),
    "ami-1": (20, 15),
    "fs-1": (504, 504),
    "space/d-simulated/thesis": (56, 56),
    "s3://checkpoints": (230, 190),
}


def figures(data):
    def cents(amount):
        return amount and round(amount, 2)

    return {row["id"]: (cents(row["monthly_cost"]), cents(row["monthly_saving"])) for row in data["storage"]}


def test_each_sort_has_its_dollars_apart_from_the_gpus_and_nothing_is_written(littered, cli):
    result = cli("audit", "--json")
    assert (result.status, figures(result.data), littered.calls.writes) == (0, EXPECTED, [])
    assert (result.data["monthly_cost"], result.data["monthly_saving"]) == (0, 0)
    assert result.data["storage_totals"] == {
        "basis": "list price",
        "monthly_cost": pytest.approx(2160),
        "further_monthly_cost_at_most": 25,
        "monthly_saving": pytest.approx(1028),
        "further_monthly_saving_at_most": pytest.approx(768.75),
        "unpriced": 0,
    }


def test_the_terminal_and_the_page_have_every_command(littered, cli, tmp_path):
    out = cli("audit").out
    cli("audit", "--html", "page.html")
    page = (tmp_path / "page.html").read_text().replace("&amp;", "&").replace("&#34;", '"').replace("&#39;", "'")
    for shown in (out, page):
        assert "Storage could save about $1,028 a month and up to $769 more at list prices" in shown
        for row in cli("audit", "--json").data["storage"]:
            assert all(row[key] in shown for key in ("command", "delete_command", "rule"))


def test_the_csv_keeps_storage_out_of_the_gpu_columns(littered, cli):
    host = littered.host(None)
    first, *rows = csv.DictReader(io.StringIO(cli("audit", "--csv").out))
    assert (first["id"], first["storage_monthly_cost"]) == (host.id, "")
    assert {row["id"]: float(row["storage_monthly_cost"]) for row in rows} == {k: v[0] for k, v in EXPECTED.items()}
    assert {(row["monthly_cost"], row["monthly_saving"]) for row in rows} == {("", "")}
    assert [row["id"] for row in rows if row["team"] == "vision"] == ["vol-loose"]


@pytest.mark.parametrize(
    ("failing", "deletions"), [("nothing", ["delete-volume"]), ("create-snapshot", []), ("wait", [])]
)
def test_pasting_every_command_deletes_only_a_volume_whose_snapshot_is_complete(
    littered, cli, tmp_path, failing, deletions
):
    script = "\n".join(f"{row['command']}\n{row['delete_command']}" for row in cli("audit", "--json").data["storage"])
    stand_in = f'aws() {{ echo "$2" >> calls; echo snap-new; [ "$2" != {failing} ]; }}\n'
    subprocess.run(["sh", "-c", stand_in + script], cwd=tmp_path, env={"PATH": os.defpath}, capture_output=True)
    calls = (tmp_path / "calls").read_text().split()
    assert "create-snapshot" in calls
    assert [call for call in calls if call.startswith(("delete", "deregister", "put"))] == deletions


def test_the_rule_is_one_that_s3_takes_and_expires_nothing(littered, cli):
    (row,) = (row for row in cli("audit", "--json").data["storage"] if row["rule"])
    shape = littered.session.client("s3").meta.service_model.shape_for("LifecycleRule")
    validate_parameters(json.loads(row["rule"]), shape)
    assert "Expiration" not in row["rule"]
    assert "existing rules" in row["remedy"]


def test_the_audits_own_policy_allows_every_read(littered, cli):
    littered.calls.counts.clear()
    cli("audit")
    made = {f"{service}:{call}" for _, service, call in littered.calls.counts if service in ("ec2", "fsx", "s3")}
    actions = {action.replace("GetBucketLifecycle", "GetLifecycle") for action in made}
    assert [action for action in actions if not any(fnmatchcase(action, ours) for ours in READ_ACTIONS)] == []


def test_what_is_in_use_or_anothers_is_not_listed(aws, cli):
    stopped = aws.host(None, age=90 * DAY)
    stopped.become("stopped", aws.start - 31 * DAY)
    volume(aws, "vol-priced", "gp2", host=stopped.id)
    volume(aws, "vol-claimed", tags={"kubernetes.io/created-for/pvc/name": "data"})
    volume(aws, "vol-shared", "io1", host="i-1", MultiAttachEnabled=True)
    snapshot(aws, "snap-ours", tags={"gpu-warden:snapshot-of": "i-1"})
    snapshot(aws, "snap-kept", Description="gpu-warden: i-1 before termination")
    snapshot(aws, "snap-archived", StorageTier="archive")
    snapshot(aws, "snap-database", tags={})
    image(aws, "ami-running")
    aws.ec2.images_in_use.add("ami-running")
    image(aws, "ami-launched", LastLaunchedTime=iso(aws.start - 5 * DAY))
    image(aws, "ami-protected", State="disabled", DeregistrationProtection="enabled-with-cooldown")
    lustre(aws, "fs-busy", bytes_a_minute=10**6)
    space(aws, "small", 20)
    space(aws, "open")
    aws.sagemaker.add_app("open", "ml.m5.large", {}, aws.start)
    bucket(aws, "small", 100)
    bucket(aws, "tiered", rules=[{"Status": "Enabled", "Transitions": [{"Days": 30}]}])
    bucket(aws, "thumbnails", objects=10**9)
    bucket(aws, "gpuwarden-wardenhostcheckcopiesc4eba37d-abc")
    bucket(aws, "deleted")
    del aws.s3.lifecycle_rules["deleted"]
    data = cli("audit", "--json").data
    assert (data["storage"], data["unread"]) == ([], [])
    unseen = " ".join(data["unseen"])
    assert all(words in unseen for words in ("vol-claimed", "snap-database", "up to $20.00 a month", "thumbnails"))


def test_a_snapshot_is_tied_to_a_gpu_host_by_its_volume_or_its_description(aws, cli):
    gpu, cpu = aws.host(None), aws.host(None, "m5.large")
    snapshot(aws, "snap-1", {}, VolumeId=gpu.volume_id("/dev/sdf"))
    snapshot(aws, "snap-2", {}, Description=f"Created by CreateImage({gpu.id}) for ami-0")
    snapshot(aws, "snap-3", {}, VolumeId=cpu.volume_id("/dev/sdf"))
    assert set(figures(cli("audit", "--json").data)) == {"snap-1", "snap-2"}


def test_missing_readings_are_never_idle(aws, cli):
    lustre(aws, "fs-silent", bytes_a_minute=None)
    lustre(aws, "fs-new", first=int((aws.start - 2 * DAY).timestamp() // 60))
    data = cli("audit", "--json").data
    assert data["storage"] == []
    assert any("fs-silent, fs-new" in line and "$1,008.00" in line for line in data["unseen"])


@pytest.mark.parametrize(
    ("call", "lost"),
    [
        ("DescribeSnapshots", {"snap-1", "ami-1"}),
        ("DescribeImages", {"snap-1", "ami-1"}),
        ("DescribeImageReferences", {"ami-1"}),
        ("DescribeFileSystems", {"fs-1"}),
        ("DescribeDataRepositoryAssociations", set()),
        ("ListSpaces", {"space/d-simulated/thesis"}),
        ("GetBucketLifecycleConfiguration", {"s3://checkpoints"}),
    ],
)
def test_a_refused_read_costs_one_line(littered, cli, call, lost):
    bucket(littered, "tiered", rules=[{"Status": "Enabled", "Transitions": [{"Days": 30}]}])
    littered.calls.refuse(call, "AccessDenied")
    data = cli("audit", "--json").data
    assert (EXPECTED.keys() - figures(data).keys(), len(data["unread"])) == (lost, 1)


def test_an_odd_description_costs_only_its_own_line(littered, cli):
    littered.ec2.other_volumes.append({"VolumeId": "vol-odd"})
    data = cli("audit", "--json").data
    assert (figures(data), len(data["unread"])) == (EXPECTED, 1)


def test_only_us_east_1_has_prices_to_fall_back_on(littered, cli):
    elsewhere = cli("audit", "--json", "--region", "eu-west-1").data
    assert figures(elsewhere) == dict.fromkeys(EXPECTED, (None, None))
    assert (elsewhere["storage_totals"]["monthly_saving"], elsewhere["storage_totals"]["unpriced"]) == (None, 8)
    assert "Storage could save an unknown amount" in cli("audit", "--region", "eu-west-1").out
    littered.calls.refuse("GetProducts", "AccessDeniedException")
    assert figures(cli("audit", "--json").data) == EXPECTED


def test_the_price_list_alone_gives_every_price(littered, cli, monkeypatch):
    monkeypatch.setattr("gpu_warden.aws.pricing.FALLBACK_REGION", "nowhere")
    assert figures(cli("audit", "--json").data) == EXPECTED


def test_a_name_stays_text(aws, cli, tmp_path):
    volume(aws, "vol-1", tags={"Name": "=1\n$(reboot)\x1b[2J[red]<script>"})
    assert "=1 $(reboot)\N{REPLACEMENT CHARACTER}[2J[red]<script>" in cli("audit").out
    (row,) = csv.DictReader(io.StringIO(cli("audit", "--csv", "--html", "page.html").out))
    assert (row["name"][:3], "reboot" in row["storage_command"]) == ("'=1", False)
    assert (tmp_path / "page.html").read_text().count("<script") == 1


def test_the_calls_are_bounded_in_a_large_account(aws, cli, monkeypatch):
    monkeypatch.setattr("gpu_warden.kinds.storage.ebs.MOST_LISTED", 1500)
    for number in range(120):
        bucket(aws, f"data-{number}", 1000 + number)
        image(aws, f"ami-{number}")
    for number in range(3000):
        snapshot(aws, f"snap-{number}")
    result = cli("audit")
    calls = ("GetBucketLifecycleConfiguration", "DescribeImageReferences", "DescribeSnapshots")
    assert list(map(aws.calls.count, calls)) == [50, 10, 2]
    assert all(words in result.out for words in ("70 large buckets beyond", "20 old images beyond", "first 1,500"))
    assert "modify-snapshot-tier" not in result.out  # the rest may be of the same volumes
    assert len(result.out.splitlines()) < 80


def commands(data):
    return {row["id"]: row["command"] for row in data["storage"]}


def test_a_snapshot_from_which_a_volume_was_made_lately_is_not_listed(aws, cli):
    for name, age in (("snap-seed", DAY), ("snap-spent", 150 * DAY)):
        snapshot(aws, name)
        volume(aws, f"vol-from-{name}", host="i-1", SnapshotId=name, CreateTime=aws.start - age)
    ((name, command),) = commands(cli("audit", "--json").data).items()
    assert (name, command[:5]) == ("snap-spent", "# aws")


def test_while_volumes_cannot_be_read_no_snapshot_is_archived_by_pasting(littered, cli):
    littered.calls.refuse("DescribeVolumes", "AccessDenied")
    data = cli("audit", "--json").data
    assert EXPECTED.keys() - figures(data).keys() == {"vol-loose", "vol-old", "vol-fast"}
    assert commands(data)["snap-1"].startswith("# aws")


@pytest.mark.parametrize("may_read_parameters", [True, False])
def test_every_user_of_an_image_is_asked_for_and_pasting_disables_none(aws, cli, may_read_parameters):
    def check(call):
        if call.operation == "DescribeImageReferences":
            asked.append(json.dumps(call.request))
            if call.request.get("IncludeAllResourceTypes") and not may_read_parameters:
                raise Refused("UnauthorizedOperation")

    asked = []
    aws.calls.before.append(check)
    for name in ("ami-free", "ami-named", "ami-running"):
        image(aws, name)
    aws.ec2.images_in_parameters.add("ami-named")
    aws.ec2.images_in_use.add("ami-running")
    listed = commands(cli("audit", "--json").data)
    assert listed.keys() == ({"ami-free"} if may_read_parameters else {"ami-free", "ami-named"})
    assert all(command.startswith("# aws ec2 disable-image") for command in listed.values())
    assert all("version-depth" in request for request in asked)


def test_with_only_storage_it_begins_with_that_and_has_no_empty_tables(littered, cli):
    out = cli("audit").out
    assert out.startswith("Storage could save")
    assert [words for words in ("You could save", "The last seven days", "By team", "$978.00") if words in out] == []
    littered.host(None)
    assert "Apart from that, storage could save" in cli("audit").out
