import pytest

from gpu_warden.clock import now
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import finish, lose_record, once_before, react, stops, told, warnings

JOB = {"gpu-warden:job": "llm"}
DAY = 1440
CLUSTERS = [
    ({"ray-cluster-name": "tune"}, "ray down"),
    ({"skypilot-cluster-name": "dev-a1", "ray-cluster-name": "dev-a1"}, "sky down"),
]
MANAGED_CLUSTERS = [
    ({"ray-cluster-name": "tune", "ray-node-type": "worker"}, "ray down"),
    ({"skypilot-cluster-name": "train-12-a1b2c3d4"}, "sky down"),
    ({"anyscale-session-id": "ses_1"}, "anyscale workspace_v2 terminate"),
    ({"dstack_project": "main"}, "dstack fleet delete"),
    ({"Vendor": "Databricks", "ClusterId": "0112; reboot"}, "databricks clusters delete '0112; reboot'"),
    ({"Vendor": "Databricks", "DatabricksInstancePoolId": "pool-1"}, "databricks clusters delete"),
]


@pytest.mark.parametrize(("tags", "command"), CLUSTERS)
def test_a_quiet_head_is_only_reported_while_its_cluster_has_other_nodes(aws, tags, command):
    head = aws.host(tags=tags)
    worker = aws.host(None, tags=tags, busy_until=999)
    aws.run(100)
    react(aws, head)
    assert (head.changes, told(aws, head.id), told(aws, head.id, command)) == ([], [50], [50])
    worker.become("terminated", now())
    aws.run(115)
    assert stops(aws, head) == [110]


@pytest.mark.parametrize("job", [{}, JOB], ids=str)
@pytest.mark.parametrize(("tags", "command"), MANAGED_CLUSTERS)
def test_a_node_that_its_manager_may_destroy_is_only_reported_even_alone(aws, tags, command, job):
    node = aws.host(tags=tags | job)
    aws.run(100)
    react(aws, node)
    assert (node.changes, told(aws, node.id), told(aws, node.id, command)) == ([], [50], [50])
    assert told(aws, node.id, "may destroy or replace") == [50]


def test_a_cluster_whose_nodes_all_carry_a_job_tag_stops_together(aws):
    nodes = [aws.host(tags=JOB | {"ray-cluster-name": "tune"}, busy_until=end) for end in (0, 30)]
    aws.run(100)
    assert [stops(aws, node) for node in nodes] == [[90], [90]]


def test_a_worker_that_joins_after_the_decision_saves_the_head(aws):
    head = aws.host(tags={"ray-cluster-name": "tune"})
    aws.run(60)
    once_before(aws, "DescribeInstanceAttribute", lambda: aws.host(None, tags={"ray-cluster-name": "tune"}))
    aws.run(80)
    assert head.changes == []


@pytest.mark.parametrize(
    "traits",
    [
        {"termination_protected": True},
        {"stop_protected": True},
        {"more": {"CapacityReservationId": "cr-1"}},
        {},
    ],
    ids=str,
)
def test_a_member_that_still_uploads_holds_its_job_without_endless_warnings(aws, traits):
    head = aws.host("training", tags=JOB, then=Load(network=200), **traits)
    head.work(IDLE, aws.at(200))
    peer = aws.host("training", tags=JOB)
    finish(head)
    finish(peer)
    aws.run(200)
    assert peer.changes == []
    assert warnings(aws, peer) == ([] if traits else [0])
    aws.run(230)
    assert stops(aws, peer) == [220]


@pytest.mark.parametrize("stops_again", [False, True])
def test_a_restarted_member_calls_off_the_termination_of_its_peers(aws, stops_again):
    head, peer = (aws.host("training", tags=JOB) for _ in range(2))
    aws.run(101)
    head.become("running", now())
    head.work(TRAINING, now())
    if stops_again:
        head.become("stopped", now())
    aws.schedules["sweep"] = 360
    aws.run(6 * DAY)
    assert (peer.state, len(told(aws, peer.id, "stays stopped"))) == ("stopped", 1)


def test_a_member_that_works_again_before_its_turn_holds_the_termination_of_a_stopped_peer(aws):
    aws.deploy("max_actions_per_sweep = 1")
    first = aws.host("training", "p5.48xlarge", tags=JOB)
    second = aws.host("training", tags=JOB)
    finish(first)
    finish(second)
    second.work(TRAINING, aws.at(11))
    aws.run(100)
    assert (first.state, second.state) == ("stopped", "running")


@pytest.mark.parametrize("blocker", ["watch", "off", None, "never", "misspelt", "unchecked"])
def test_a_job_that_can_never_become_due_gives_one_finding_and_no_warning(aws, blocker):
    idle = [aws.host(tags=JOB, busy_until=end) for end in (20, 0, 10)]
    tags = {"never": {"gpu-warden:idle-after": "never"}, "misspelt": {"gpu-warden:idle-after": "soon"}}
    role = blocker if blocker in ("watch", "off", None) else "dev"
    other = aws.host(role, tags=JOB | tags.get(blocker, {}))
    if blocker == "unchecked":
        aws.calls.refuse("DescribeInstanceAttribute", "UnauthorizedOperation", other.id)
    aws.run(300)
    assert [told(aws, host.id) for host in idle] == [[70]] * 3
    assert told(aws, other.id, "waits for another host of its job") == [70]


@pytest.mark.parametrize(("sweep", "warn_before", "lost_at"), [(30, 10, 61), (30, 40, 91), (5, 60, 76)])
def test_members_whose_warnings_are_out_of_step_still_stop_together(aws, sweep, warn_before, lost_at):
    aws.deploy(f'warn_before = "{warn_before}m"')
    aws.schedules = {"sweep": sweep}
    first, second = (aws.host(tags=JOB) for _ in range(2))
    aws.run(lost_at)
    lose_record(aws, "host", second.id)
    aws.run(300)
    assert stops(aws, first) == stops(aws, second) != []


@pytest.mark.parametrize("workers_role", ["training", None])
def test_a_finished_ray_head_is_only_reported_until_its_worker_has_gone(aws, workers_role):
    cluster = JOB | {"ray-cluster-name": "tune"}
    head = aws.host("training", tags=cluster | {"ray-node-type": "head"})
    worker = aws.host(workers_role, tags=cluster | {"ray-node-type": "worker"})
    finish(head)
    finish(worker)
    aws.run(120)
    assert head.changes == []
    assert worker.changes == []
    assert warnings(aws, head) == []
    assert len(told(aws, head.id, "would run on without it")) == 1
    worker.become("terminated", now())
    aws.run(180)
    assert head.state == "terminated"


def test_a_managed_member_of_its_job_holds_a_host_outside_its_cluster_only_while_it_works(aws):
    host = aws.host(tags=JOB)
    worker = aws.host(tags=JOB | {"ray-cluster-name": "tune", "ray-node-type": "worker"}, busy_until=100)
    aws.run(100)
    assert host.changes == []
    aws.run(200)
    assert host.state == "stopped"
    assert worker.changes == []
