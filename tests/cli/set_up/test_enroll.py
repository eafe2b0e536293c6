"""Notebooks, Instance Scheduler's table, and Terraform."""

from gpu_warden.core.units import HOUR
from tests.stories import HOURS


def add_scheduler_table(aws, name):
    table = aws.session.resource("dynamodb").create_table(
        TableName=name,
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "type", "KeyType": "HASH"}, {"AttributeName": "name", "KeyType": "RANGE"}],
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("type", "name")],
    )
    table.put_item(Item={"type": "schedule", "name": "UK-office", "periods": {"day"}, "timezone": "Europe/London"})
    table.put_item(
        Item={"type": "period", "name": "day", "begintime": "09:00", "endtime": "17:00", "weekdays": {"0-4"}}
    )


def test_a_notebook_instance_and_a_studio_app_are_opted_in_and_then_stopped(aws, cli):
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", {}, aws.start - HOUR)
    aws.sagemaker.add_app("studio", "ml.g5.xlarge", {}, aws.start - HOUR)
    assert "even if it is working" in cli("enroll", "Lab", "studio", "--hours", "daily 08:00-10:30", "-y").out
    aws.schedules = {"endpoints": 5}
    aws.run(35)
    assert (aws.calls.count("StopNotebookInstance"), aws.calls.count("DeleteApp")) == (1, 1)


def test_a_stopped_notebook_can_be_enrolled_but_not_as_training(aws, cli):
    tags = {}
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", tags, aws.start)["NotebookInstanceStatus"] = "Stopped"
    assert cli("enroll", "lab", "--role", "training", "-y").refused("another kind of resource")
    assert "It has no hours yet" in cli("enroll", "lab", "-y").out
    assert tags == {"gpu-warden": "dev"}


def test_a_schedule_is_translated_from_the_table_that_is_found_or_named(aws, cli):
    found, named, misspelt = (
        aws.host(None, tags={"Schedule": name}) for name in ("UK-office", "UK-office", "uk-ofice")
    )
    assert "--schedule-table" in cli("enroll", found.id, stdin="n\n").out
    add_scheduler_table(aws, "scheduler-ConfigTable-1A2B")
    assert "did you mean UK-office?" in cli("enroll", found.id, misspelt.id, "-y").out
    add_scheduler_table(aws, "old-ConfigTable-3C4D")
    assert cli("enroll", named.id, "--schedule-table", "missing", "-y").refused("ResourceNotFound")
    cli("enroll", named.id, "--schedule-table", "old-ConfigTable-3C4D", "-y")
    assert [host.tags.get(HOURS) for host in (found, named, misspelt)] == [
        *["Mon-Fri 09:00-17:00 Europe/London"] * 2,
        None,
    ]


def test_terraform_gets_every_tag_as_plain_text_and_nothing_is_written(aws, cli):
    tags = {"Name": "box\nresource", "gpu-warden:job": '${file("x")}', "gpu-warden:snooze-until": "2027-02-01"}
    host = aws.host(None, tags=tags)
    printed = cli("enroll", host.id, "--idle-after", "2h", "--print", "terraform").out
    assert printed.splitlines()[:6] == [
        f"# box resource ({host.id}): add these to its tags.",
        "tags = {",
        r'''  "gpu-warden:job" = "$${file(\"x\")}"''',
        '  "gpu-warden" = "dev"',
        '  "gpu-warden:idle-after" = "2h"',
        "}",
    ]
    assert aws.calls.count("CreateTags") == 0


def test_terraform_is_told_to_leave_the_note_of_a_hosts_own_type_alone(aws, cli):
    host = aws.host(None, tags={"gpu-warden:next-type": "g5.xlarge"})
    to_add, _, to_ignore = cli("enroll", host.id, "--print", "terraform").out.partition("ignore_tags")
    assert ("next-type" in to_add, "next-type" in to_ignore) == (False, True)


def test_its_plan_shows_the_deployed_policy_and_a_role_that_it_replaces(aws, cli):
    aws.deploy('[[policy]]\nname = "all"\nhours = "daily 08:00-10:00"')
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", {}, aws.start)
    assert "with the hours daily 08:00-10:00" in cli("enroll", aws.host(None).id, stdin="n\n").out
    plan = cli("enroll", "lab", stdin="n\n").out
    assert ("It has no hours yet" in plan, 'The policy "all" matches it.' in plan) == (True, True)
    plan = cli("enroll", aws.host("off").id, aws.host("training").id, "--role", "watch", stdin="n\n").out
    assert ("had opted it out" in plan, "Its role was training" in plan) == (True, True)
