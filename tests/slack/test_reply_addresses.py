import json
from urllib.parse import urlencode

import pytest

from gpu_warden.chat.slack.requests import parse_request
from gpu_warden.core.parsing import Unreadable


def command(url):
    return urlencode({"text": "status", "user_id": "U012AB3CDE", "response_url": url})


def click(url):
    action = {"action_id": "snooze", "value": "i-0123456789abcdef0 1799748000 123456789012 us-east-1"}
    return urlencode({"payload": json.dumps({"user": {"id": "U012AB3CDE"}, "actions": [action], "response_url": url})})


@pytest.mark.parametrize("body", [command, click])
@pytest.mark.parametrize("url", ["https://hooks.slack.com/actions/T0/1/a", "https://hooks.slack-gov.com/commands/T0/1"])
def test_slacks_own_addresses_are_accepted(body, url):
    assert parse_request(body(url)).response_url == url


@pytest.mark.parametrize("body", [command, click])
@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/hooks.slack.com/",
        "https://example.com/?https://hooks.slack.com/",
        "https://hooks.slack.com.example.com/",
        "https://hooks.slack.com@example.com/",
        "https://hooks.slack.com:443@example.com/",
        "https://hooks.slack.com\\@example.com/",
        "https://example.com#@hooks.slack.com/",
        "https://hooks-slack.example/",
        "https://hooks.sl\N{CYRILLIC SMALL LETTER A}ck.com/",
        "https://hooks.slack.com:8443/",
        "http://hooks.slack.com/",
        "http://127.0.0.1:9001/",
        "",
        None,
        ["https://hooks.slack.com/"],
    ],
)
def test_a_request_whose_reply_would_go_elsewhere_is_refused(body, url):
    with pytest.raises(Unreadable):
        parse_request(body(url))
