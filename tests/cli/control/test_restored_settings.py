"""`restore` opens nothing that was closed."""

from dataclasses import replace

import pytest

from gpu_warden.kinds.host.model.state import Blueprint
from tests.stories import finish

CLOSED = {
    "HttpEndpoint": "disabled",
    "HttpProtocolIpv6": "disabled",
    "InstanceMetadataTags": "disabled",
    "HttpTokens": "required",
    "HttpPutResponseHopLimit": 2,
}


def terminated(aws, **more):
    host = aws.host("training", more=more)
    finish(host)
    aws.run(60)
    return host


def test_a_closed_host_comes_back_closed(aws, cli):
    kept = {
        "MetadataOptions": CLOSED,
        "Placement": {"Tenancy": "dedicated"},
        "EnclaveOptions": {"Enabled": True},
        "CpuOptions": {"AmdSevSnp": "enabled", "CoreCount": 2, "ThreadsPerCore": 1},
    }
    cards = [
        {"Attachment": {"DeviceIndex": 1}, "Groups": [{"GroupId": "sg-open"}], "Ipv6Addresses": [{}]},
        {"Attachment": {"DeviceIndex": 0}, "Groups": [{"GroupId": "sg-closed"}]},
    ]
    host = terminated(aws, NetworkInterfaces=cards, TpmSupport="v2.0", CurrentInstanceBootMode="uefi", **kept)
    assert "no public address" in cli("restore", host.id).out
    (launch,) = aws.ec2.launches
    (card,) = launch["NetworkInterfaces"]
    assert {key: launch[key] for key in kept} == kept
    assert (card["AssociatePublicIpAddress"], card["Ipv6AddressCount"], card["Groups"]) == (False, 0, ["sg-closed"])
    assert (launch["Image"]["TpmSupport"], launch["Image"]["BootMode"]) == ("v2.0", "uefi")
    assert launch["Image"]["UefiData"] == f"variables of {host.id}"


@pytest.mark.parametrize(("options", "stream"), [([], "out"), (["--json"], "err")])
def test_secure_boot_is_named_if_its_keys_could_not_be_read(aws, cli, options, stream):
    aws.calls.refuse("GetInstanceUefiData", "UnauthorizedOperation")
    restored = cli("restore", terminated(aws, CurrentInstanceBootMode="uefi").id, *options)
    assert "Secure Boot" in getattr(restored, stream)


def test_a_termination_waits_while_the_reading_of_those_keys_is_throttled(aws, cli):
    host = aws.host("training", more={"CurrentInstanceBootMode": "uefi"})
    finish(host)
    aws.calls.refuse("GetInstanceUefiData", "RequestLimitExceeded")
    aws.run(40)
    assert host.state == "stopped"
    aws.calls.before.pop()
    aws.run(50)
    cli("restore", host.id)
    assert aws.ec2.launches[0]["Image"]["UefiData"] == f"variables of {host.id}"


def test_a_root_volume_that_outlived_its_host_does_so_again(aws, cli):
    host = aws.host("training", volumes={"/dev/xvda": False, "/dev/sdf": True})
    finish(host)
    aws.run(40)
    cli("restore", host.id)
    mappings = aws.ec2.launches[0]["Image"]["BlockDeviceMappings"]
    assert [mapping["Ebs"]["DeleteOnTermination"] for mapping in mappings] == [False, True]


def test_an_open_host_keeps_what_it_had(aws, cli):
    opened = CLOSED | dict.fromkeys(("HttpEndpoint", "HttpProtocolIpv6", "InstanceMetadataTags"), "enabled")
    placement = {"Tenancy": "default"}
    cards = [{"Attachment": {"DeviceIndex": 0}, "Ipv6Addresses": [{"Ipv6Address": "2001:db8::1"}]}]
    host = terminated(aws, MetadataOptions=opened, Placement=placement, NetworkInterfaces=cards, SourceDestCheck=False)
    new = aws.ec2.machines[cli("restore", host.id, "--json").data["id"]]
    (launch,) = aws.ec2.launches
    assert (launch["MetadataOptions"], launch["Placement"]) == (opened, placement)
    assert (launch["NetworkInterfaces"][0]["Ipv6AddressCount"], new.describe()["SourceDestCheck"]) == (1, False)


@pytest.mark.parametrize(("owner", "public"), [("amazon", True), ("123456789012", False)])
def test_an_address_that_the_stop_took_comes_back_but_not_an_elastic_one_that_was_taken_away(aws, cli, owner, public):
    cards = [{"Association": {"PublicIp": "203.0.113.7", "IpOwnerId": owner}}]
    host = aws.host("training", more={"PublicIpAddress": "203.0.113.7", "NetworkInterfaces": cards})
    finish(host)
    for minute in range(5, 65, 5):
        aws.run(minute)
        if host.state != "running":
            host.more = {}
    cli("restore", host.id)
    assert aws.ec2.launches[0]["NetworkInterfaces"][0]["AssociatePublicIpAddress"] is public


def test_what_an_earlier_release_did_not_record_is_closed_and_named(aws, cli):
    host = terminated(aws)
    records = aws.records("host")
    record = records.get(host.id)
    termination = record.state.termination
    old = replace(termination, blueprint=Blueprint(volumes=termination.blueprint.volumes, architecture="x86_64"))
    records.save(replace(record, state=replace(record.state, termination=old)), aws.start)
    out = cli("restore", host.id).out
    (launch,) = aws.ec2.launches
    assert (launch["MetadataOptions"], launch["NetworkInterfaces"][0]["AssociatePublicIpAddress"]) == (CLOSED, False)
    assert ("tenancy" in out, "--http-endpoint enabled" in out) == (True, True)
