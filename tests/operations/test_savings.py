import pytest

from gpu_warden.engine.run import now
from gpu_warden.operations.savings import savings_between
from tests.stories import HOURS, events, stops


def hours_saved(aws):
    return savings_between(aws.deployment, aws.start, now()).hours


@pytest.mark.parametrize(("then", "hours"), [("stopped", 2), ("stopping", 0), ("running", 0)])
def test_a_stop_earns_credit_only_once_the_host_is_seen_stopped(aws, then, hours):
    host = aws.host(busy_until=-100)
    aws.run(11)
    host.state = then
    aws.wait(130)
    assert (stops(aws, host), hours_saved(aws)) == ([10], 0)
    aws.invoke("sweep")
    assert (hours_saved(aws), events(aws, host.id).count("stopped")) == (hours, 1)


def test_a_restart_before_the_next_look_shows_that_it_was_stopped(aws):
    host = aws.host(busy_until=-100)
    aws.run(11)
    aws.wait(40)
    host.become("running", now())
    aws.wait(50)
    aws.invoke("sweep")
    assert hours_saved(aws) == 0.5


@pytest.mark.parametrize(("then", "hours"), [("Stopped", 1), ("InService", 0)])
def test_so_does_the_stop_of_a_notebook(aws, then, hours):
    tags = {"gpu-warden": "dev", HOURS: "daily 08:00-10:30"}
    notebook = aws.sagemaker.add_notebook("analysis", "ml.g5.xlarge", tags, aws.at(-60))
    aws.schedules = {"endpoints": 5}
    aws.run(31)
    assert notebook["NotebookInstanceStatus"] == "Stopped"
    notebook.update(NotebookInstanceStatus=then, LastModifiedTime=aws.at(-60))
    aws.run(90)
    assert hours_saved(aws) == pytest.approx(hours, abs=0.01)
