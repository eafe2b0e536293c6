"""The words of the commonest messages. Other tests know these messages by their codes."""

from gpu_warden.simulator.services.hosts.machine import Load
from tests.stories import HOURS, finish, posts


def title_of(aws, resource, code):
    first, *_ = posts(aws, resource, code)
    return first.lines[0]


def test_a_stop_and_its_warning(aws):
    host = aws.host(busy_until=-100, tags={"Name": "lab"})
    aws.run(11)
    assert title_of(aws, host.id, "stop-warning") == "⏰ lab stops in 10m"
    assert title_of(aws, host.id, "stopped") == "✅ lab was stopped"
    assert "Or tag it gpu-warden:snooze-until" in aws.slack.posts[0].text


def test_a_stop_by_the_clock(aws):
    aws.schedules = {"endpoints": 5}
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", {"gpu-warden": "dev", HOURS: "daily 08:00-10:10"}, aws.at(-60))
    aws.run(12)
    assert title_of(aws, "lab", "stopped") == "✅ lab was stopped"


def test_the_notice_of_a_termination(aws):
    aws.deploy('training.keep_stopped = "1h"')
    host = aws.host("training", busy_until=-20, tags={"Name": "lab"})
    finish(host, "failed")
    aws.run(30)
    assert title_of(aws, host.id, "termination-notice") == "⏰ lab will be terminated in a day"


def test_missing_metrics(aws):
    host = aws.host(busy_until=-20, then=Load(gpu=None), tags={"Name": "lab"})
    aws.run(1)
    assert title_of(aws, host.id, "blind") == "🔍 lab is missing metrics"
