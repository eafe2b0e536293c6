"""Only the hub keeps Slack's signing secret. The other stacks rely on its check."""

import json
from base64 import b64decode

import pytest

from gpu_warden.aws.parameters import parameters_for
from gpu_warden.simulator.account import TABLE
from gpu_warden.simulator.slack import SlackStandIn
from tests.company import SETTINGS
from tests.handlers.slack_requests import ADMIN, SIGNING, click, command, signed
from tests.stories import events, stops

BOT = {"bot_token": "xoxb-not-for-logs", "channel": "C0"}
WHOLE = BOT | {"signing_secret": SIGNING}


@pytest.fixture
def company(company):
    yield company
    assert SIGNING not in company["platform"].logs.getvalue()
    assert "not-for-logs" not in company["platform"].logs.getvalue()


@pytest.fixture
def box(company, cli):
    """A host of product's that is warned, in a company that was connected with the command."""
    assert cli("connect-slack", "--all", stdin=json.dumps(WHOLE)).status == 0
    box = company["product"].host(busy_until=-100)
    company.run(2)
    return box


def stored(account, stage="AWSCURRENT"):
    secrets = account.session.client("secretsmanager")
    return json.loads(secrets.get_secret_value(SecretId="gpu-warden/slack", VersionStage=stage)["SecretString"])


def send(company, request):
    status = company["platform"].invoke("slack", request)["statusCode"]
    company["platform"].deliver()
    return status


def handed_on(request, source):
    detail = {
        "body": b64decode(request["body"]).decode(),
        "timestamp": request["headers"]["x-slack-request-timestamp"],
        "signature": request["headers"]["x-slack-signature"],
    }
    return {"source": source, "detail": detail}


def test_connecting_stores_it_in_the_hub_alone(company, box):
    assert [stored(account) for account in company.accounts.values()] == [WHOLE, BOT, BOT]


def test_connecting_one_spoke_leaves_it_out_and_says_so(company, cli):
    result = cli("connect-slack", "--profile", "lab", "--region", "us-east-1", stdin=json.dumps(WHOLE))
    assert result.status == 0
    assert "only the hub keeps it" in result.err
    assert stored(company["research"]) == BOT


def test_a_command_learns_of_the_hub_from_the_stack(company, cli, monkeypatch):
    monkeypatch.delenv("GPU_WARDEN_TABLE")
    cli("connect-slack", "--profile", "lab", "--region", "us-east-1", stdin=json.dumps(WHOLE))
    assert stored(company["research"]) == BOT


@pytest.fixture
def outdated(company, monkeypatch):
    """Commands go by what each stack publishes, and research publishes no hub."""
    monkeypatch.delenv("GPU_WARDEN_TABLE")
    monkeypatch.delenv("GPU_WARDEN_CONFIG")
    company["research"].calls.stand_ins["ssm"].values = parameters_for(TABLE, {"slack": {"app": True}})


@pytest.mark.parametrize(
    ("local", "chosen"),
    [(SETTINGS, "--all"), (SETTINGS, "--target research"), ("", "--profile lab --profile platform --region us-east-1")],
    ids=["both", "the settings", "another stack"],
)
def test_a_stack_that_does_not_know_of_the_hub_is_not_given_it(company, cli, outdated, tmp_path, local, chosen):
    (tmp_path / "gpu-warden.toml").write_text(local)
    result = cli("connect-slack", *chosen.split(), stdin=json.dumps(WHOLE))
    assert result.status == 0
    assert result.err.count("make deploy TARGET=") == 1
    assert stored(company["research"]) == BOT
    if "research" not in chosen:
        assert stored(company["platform"]) == WHOLE


def test_it_is_given_it_if_nothing_names_a_hub(company, cli, outdated):
    result = cli("connect-slack", "--profile", "lab", "--region", "us-east-1", stdin=json.dumps(WHOLE))
    assert result.err == ""
    assert stored(company["research"]) == WHOLE


def test_nothing_is_stored_until_a_move_of_the_hub_is_deployed(company, cli, outdated, tmp_path):
    (tmp_path / "gpu-warden.toml").write_text(SETTINGS.replace('hub = "platform"', 'hub = "research"'))
    assert cli("connect-slack", "--all", stdin=json.dumps(WHOLE)).refused("different hubs: research, platform")
    assert not any(SIGNING in account.calls.stand_ins["secretsmanager"].text for account in company.accounts.values())
    assert cli("connect-slack", "--all", stdin=json.dumps(BOT)).status == 0


def test_nothing_that_a_spoke_stores_signs_a_stop_in_another_account(company, box):
    for key in ("", *stored(company["research"]).values()):
        assert send(company, signed(click(company, "stop", ADMIN), key=key)) == 401
    assert box.state == "running"


def test_what_the_hub_stores_does(company, box):
    send(company, signed(click(company, "stop", ADMIN), key=stored(company["platform"])["signing_secret"]))
    assert stops(company["product"], box) == [2]


@pytest.mark.parametrize("spoil", [{"key": "guess"}, {"age": 301}], ids=["forged", "old"])
@pytest.mark.parametrize("source", ["gpu-warden.slack", "gpu-warden.hub"])
def test_the_hub_checks_a_request_before_it_asks_anyone(company, box, spoil, source):
    company["platform"].invoke("hub", handed_on(signed(click(company, "stop", ADMIN), **spoil), source))
    assert company["platform"].calls.count("AssumeRole") == 0


@pytest.mark.parametrize("source", ["gpu-warden.slack", "gpu-warden", "aws.ec2", "aws.cloudwatch", "aws.tag"])
def test_a_spoke_takes_a_request_from_no_other_source_even_if_it_still_has_the_secret(company, box, source):
    company["product"].connect_slack(json.dumps(WHOLE))
    request = signed(click(company, "stop", ADMIN))
    event = handed_on(request, source)
    event["detail"] |= handed_on(request, "gpu-warden.hub")
    company["product"].invoke("react", event)
    assert box.state == "running"
    assert company.slack.replies == []


def test_the_hubs_own_stack_and_one_without_a_hub_take_nothing_unsigned(company, box):
    event = handed_on(signed(command(company, "status"), key="guess"), "gpu-warden.hub")
    assert "error" in company["platform"].invoke("react", event)
    company["product"].deploy(SETTINGS.replace('hub = "platform"', ""))
    assert "error" in company["product"].invoke("react", event)


def test_a_spoke_acts_once_on_a_repeated_request(company, box):
    event = handed_on(signed(click(company, "snooze")), "gpu-warden.hub")
    assert "lines" in company["product"].invoke("react", event)
    assert "error" in company["product"].invoke("react", event)
    assert events(company["product"], box.id).count("snoozed") == 1


@pytest.mark.parametrize("hub", ['hub = "platform"', ""])
def test_a_signed_request_gets_no_reply_outside_slack(company, box, hub):
    company["platform"].deploy(SETTINGS.replace('hub = "platform"', hub))
    with SlackStandIn() as elsewhere:
        request = signed(command(company, "status", reply_to=f"{elsewhere.url}/response"))
        company["platform"].invoke("hub" if hub else "react", handed_on(request, "gpu-warden.slack"))
    assert elsewhere.replies == []


def test_a_reply_follows_no_redirect(company, box):
    company.slack.statuses = [302]
    send(company, signed(command(company, "status")))
    assert "Slack answered 302" in company["platform"].logs.getvalue()


@pytest.mark.parametrize(("profile", "is_missed"), [("platform", True), ("lab", False)])
def test_doctor_misses_it_only_in_the_hub(company, cli, profile, is_missed):
    cli("connect-slack", "--all", stdin=json.dumps(BOT))
    assert ("no signing secret" in cli("doctor", "--profile", profile, "--region", "us-east-1").out) is is_missed


@pytest.mark.parametrize("is_bot", [True, False])
def test_a_spoke_shows_no_buttons_without_the_app(company, is_bot):
    if is_bot:
        company["product"].deploy(SETTINGS.replace("app = true", "app = false"))
        company["product"].connect_slack(json.dumps(BOT))
    company["product"].host(busy_until=-100)
    company.run(2)
    assert "Snooze 2 hours" not in company.slack.posts[-1].text


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_a_spoke_whose_webhook_came_with_a_signing_secret_has_buttons_that_work(company, cli, is_upgrade):
    given = json.dumps({"webhook_url": company.slack.webhook, "signing_secret": SIGNING})
    cli("connect-slack", "--all", stdin=given)
    spoke = company["product"]
    if is_upgrade:
        spoke.connect_slack(given)
        spoke.invoke("sweep")
    assert "signing_secret" not in stored(spoke)
    box = spoke.host(busy_until=-100)
    company.run(2)
    send(company, signed(click(company, "snooze")))
    assert "snoozed" in events(spoke, box.id)


@pytest.mark.parametrize(
    "versions", [[WHOLE], [WHOLE, WHOLE], [WHOLE | {"bot_token": "xoxb-old"}, BOT]], ids=["current", "both", "previous"]
)
def test_a_spokes_first_sweep_removes_it_from_both_versions(company, versions):
    spoke = company["research"]
    for version in versions:
        spoke.connect_slack(json.dumps(version))
    spoke.invoke("sweep")
    assert stored(spoke) == BOT
    assert stored(spoke, "AWSPREVIOUS") == BOT
    writes = spoke.calls.count("PutSecretValue")
    spoke.invoke("sweep")
    assert spoke.calls.count("PutSecretValue") == writes


def test_secrets_manager_itself_is_left_with_neither_version(aws):
    aws.deploy(SETTINGS.replace("222222222222", aws.account_id))
    aws.invoke("sweep")  # there is no previous version yet
    aws.connect_slack(json.dumps(WHOLE))
    aws.invoke("sweep")
    assert stored(aws) == BOT
    assert stored(aws, "AWSPREVIOUS") == BOT


def test_whatever_else_is_stored_survives_even_if_it_is_incomplete(company):
    spoke = company["research"]
    spoke.connect_slack(json.dumps({"bot_token": "xoxb-1", "note": "ours", "signing_secret": SIGNING}))
    spoke.invoke("sweep")
    assert stored(spoke) == {"bot_token": "xoxb-1", "note": "ours"}


def test_a_removal_leaves_credentials_that_were_stored_meanwhile(company):
    spoke = company["research"]
    spoke.connect_slack(json.dumps(WHOLE))
    newer = BOT | {"bot_token": "xoxb-newer"}
    waiting = [{"SecretString": json.dumps(newer)}]

    def connect_first(call):
        if call.operation == "PutSecretValue" and waiting:
            spoke.calls.stand_ins["secretsmanager"].put_secret_value(waiting.pop())

    spoke.calls.before.append(connect_first)
    spoke.invoke("sweep")
    assert stored(spoke) == newer
    spoke.invoke("sweep")
    assert stored(spoke) == stored(spoke, "AWSPREVIOUS") == newer


def test_a_removal_that_keeps_failing_adds_one_version(company):
    spoke = company["research"]
    spoke.connect_slack(json.dumps(WHOLE))
    spoke.calls.refuse("UpdateSecretVersionStage", "AccessDeniedException")
    versions = spoke.calls.stand_ins["secretsmanager"].versions
    before = len(versions)
    company.run(11)
    assert spoke.calls.count("UpdateSecretVersionStage") > 1
    assert len(versions) == before + 1


@pytest.mark.parametrize("writes", [1, 2, 3])
def test_a_removal_that_died_halfway_is_finished(company, writes):
    spoke = company["research"]
    spoke.connect_slack(json.dumps(WHOLE))
    spoke.calls.crash_after_writes = writes
    spoke.invoke("sweep")
    assert stored(spoke, "AWSCURRENT" if writes == 1 else "AWSPREVIOUS") == WHOLE
    spoke.invoke("sweep")
    assert stored(spoke) == stored(spoke, "AWSPREVIOUS") == BOT


@pytest.mark.parametrize(
    ("hub", "expected"),
    [('hub = "platform"', [WHOLE, BOT, BOT]), ('hub = "Research"', [BOT, WHOLE, BOT]), ("", [WHOLE] * 3)],
)
def test_it_stays_in_whichever_stack_is_the_hub_and_in_all_if_none_is(company, hub, expected):
    company["platform"].deploy(SETTINGS.replace('hub = "platform"', hub))
    for account in company.accounts.values():
        account.connect_slack(json.dumps(WHOLE))
    company.run(1)
    assert [stored(account) for account in company.accounts.values()] == expected


def test_a_spoke_that_was_never_connected_is_left_alone(company):
    spoke = company["research"]
    spoke.connect_slack("r4nd0m")
    spoke.invoke("sweep")
    assert spoke.calls.stand_ins["secretsmanager"].text == "r4nd0m"
    assert spoke.metrics["Failures"] == 0


def test_a_refused_removal_is_counted_and_holds_up_no_stop(company):
    spoke = company["research"]
    spoke.connect_slack(json.dumps(WHOLE))
    spoke.calls.refuse("PutSecretValue", "AccessDeniedException")
    host = spoke.host(busy_until=-100)
    company.run(12)
    assert stops(spoke, host) == [10]
    assert spoke.metrics["Failures"] > 0


def test_a_stack_that_is_no_target_of_the_local_settings_keeps_its_own(company, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("GPU_WARDEN_TABLE")
    alone = company["research"]
    alone.calls.stand_ins["ssm"].values = parameters_for(TABLE, {"slack": {"app": True}})
    monkeypatch.delenv("GPU_WARDEN_CONFIG")
    (tmp_path / "gpu-warden.toml").write_text(SETTINGS.replace(alone.account_id, "9" * 12))
    cli("connect-slack", "--profile", "lab", "--region", "us-east-1", stdin=json.dumps(WHOLE))
    assert stored(alone) == WHOLE
