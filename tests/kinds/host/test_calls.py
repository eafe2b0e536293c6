"""A sweep does each thing once, and a write in a transaction is as safe as one that is made alone."""

from collections import Counter

import pytest

from gpu_warden.simulator.services.base import Refused
from gpu_warden.simulator.services.table import MemoryTable
from gpu_warden.store.uptimes import Uptimes
from tests.stories import events, once_before, react, stops, warnings

FLEET = 12


def calls_of_a_sweep(aws, minute):
    aws.run(minute)
    aws.calls.counts.clear()
    aws.run(minute + 1)
    return Counter({operation: count for (caller, _, operation), count in aws.calls.counts.items() if caller})


def idle_fleet(aws):
    aws.deploy("max_actions_per_sweep = 100")
    return [aws.host(busy_until=-100) for _ in range(FLEET)]


def test_a_sweep_with_nothing_to_do_only_reads(aws):
    for _ in range(FLEET):
        aws.host(busy_until=999)
    calls = calls_of_a_sweep(aws, 10)
    del calls["GetMetricData"]
    assert calls == {
        "DescribeInstances": 2,
        "Query": 3,
        "GetItem": 3,
        "DescribeAlarms": 1,
        "DescribeAutoScalingGroups": 1,
    }


def test_a_sweep_is_told_of_each_host_once(aws, monkeypatch):
    hosts = [aws.host(busy_until=999), aws.host(None), aws.host("dev", "m5.large")]
    aws.run(5)
    described = []
    describe = aws.ec2.describe_instances

    def noting(request):
        answer = describe(request)
        described.extend(reservation["Instances"][0]["InstanceId"] for reservation in answer["Reservations"])
        return answer

    monkeypatch.setattr(aws.ec2, "describe_instances", noting)
    aws.run(6)
    assert described == [host.id for host in hosts]


def test_a_crowd_is_claimed_and_released_in_one_call_each(aws):
    idle_fleet(aws)
    calls = calls_of_a_sweep(aws, 0)
    assert calls["TransactWriteItems"] == 2
    assert calls["PutItem"] == 2  # the usage record's start, and its hourly look


def test_each_stop_still_has_its_own_place_intent_pause_read_and_fresh_read(aws):
    idle_fleet(aws)
    calls = calls_of_a_sweep(aws, 10)
    assert calls["StopInstances"] == FLEET
    assert calls["PutItem"] == 4 * FLEET + 1  # its place, intent, history entry and confirmation; the cap's last write
    assert calls["GetItem"] == FLEET + 4
    assert calls["DescribeInstances"] == FLEET + 3


def test_a_host_that_another_run_claims_first_is_warned_once_and_so_are_the_rest(aws):
    hosts = idle_fleet(aws)
    once_before(aws, "TransactWriteItems", lambda: react(aws, hosts[3]))
    aws.run(16)
    assert [warnings(aws, host) for host in hosts] == [[0]] * FLEET
    assert [events(aws, host.id) for host in hosts] == [["warned", "stopped"]] * FLEET


@pytest.mark.parametrize("code", ["AccessDeniedException", "TransactionCanceledException"])
def test_without_transactions_each_record_is_written_alone(aws, code):
    hosts = idle_fleet(aws)
    aws.calls.refuse("TransactWriteItems", code)
    aws.run(11)
    assert all(stops(aws, host) for host in hosts)


@pytest.mark.with_failures
@pytest.mark.parametrize("nth", [1, 2], ids=["the claim", "the release"])
def test_a_transaction_whose_reply_is_lost_stops_nobody_early(aws, monkeypatch, nth):
    hosts = idle_fleet(aws)
    write = MemoryTable.transact_write_items
    made = []

    def losing_a_reply(table, request):
        made.append(write(table, request))
        if len(made) == nth:
            raise Refused("InternalServerError", status=500)
        return made[-1]

    monkeypatch.setattr(MemoryTable, "transact_write_items", losing_a_reply)
    aws.run(31)
    assert len(made) >= nth
    for host in hosts:
        (stop,) = stops(aws, host)
        assert stop - warnings(aws, host)[-1] >= 10


def test_a_write_that_meets_a_transaction_is_left_to_the_next_run(aws):
    host = aws.host(busy_until=999)
    aws.run(5)
    idle = aws.host(busy_until=-100)
    aws.calls.refuse("PutItem", "TransactionConflictException", naming=idle.id)
    aws.run(6)
    assert warnings(aws, idle) == []
    assert stops(aws, host) == []


def test_a_sweeps_own_stop_ends_the_uptime_at_once(aws):
    host = aws.host(busy_until=-100)
    aws.run(11)
    (uptime,) = Uptimes(aws.deployment.table, "host").read(host.id)
    assert uptime.end


def test_an_older_listing_does_not_undo_what_another_run_has_noted_since(aws):
    host = aws.host(busy_until=999)
    aws.run(5)

    def stop_and_react():
        aws.wait(6)
        aws.session.client("ec2").stop_instances(InstanceIds=[host.id])
        react(aws, host)

    once_before(aws, "GetMetricData", stop_and_react)
    aws.run(6)
    (uptime,) = Uptimes(aws.deployment.table, "host").read(host.id)
    assert uptime.end == aws.at(6)
