import json
import re

import pytest

from gpu_warden.chat.slack.blocks import report
from gpu_warden.chat.slack.credentials import parse_credentials
from gpu_warden.core.parsing import Unreadable
from tests.stories import stops, warnings

HOSTILE = "<!channel> @here <https://example.com|click> *bold* & " + "\N{FIRE}" * 190
OURS = r"(Deadline: \*<!date\^[^>]+>\* )?<https://console.aws.amazon.com/ec2/[\w?=#:-]+\|Open in the AWS console>"


def formatted(node):
    if isinstance(node, dict) and node.get("type") == "mrkdwn":
        return [node["text"]]
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else []
    return [text for child in children for text in formatted(child)]


@pytest.mark.parametrize("count", [1, 12])
def test_tag_text_can_never_ping_or_link(aws, count):
    for _ in range(count):
        aws.host(busy_until=-100, tags={"Name": HOSTILE, "owner": HOSTILE})
    aws.run(11)
    assert "<!channel>" in aws.slack.posts[0].text
    for post in aws.slack.posts:
        assert "<" not in post.body["text"]
        assert all(re.fullmatch(OURS, text) for text in formatted(post.body))


def test_a_crowd_shares_messages_that_name_each_host(aws):
    hosts = [aws.host(busy_until=-100) for _ in range(40)]
    aws.run(1)
    assert len(aws.slack.posts) <= 4
    assert all(len(warnings(aws, host)) == 1 for host in hosts)


def test_a_429_is_retried_and_the_webhook_stays_out_of_the_log(aws):
    host = aws.host(busy_until=-100)
    aws.slack.statuses = [429, 429, 200, 500]
    aws.run(16)
    assert (warnings(aws, host), stops(aws, host)) == ([0], [10])
    assert "not-for-logs" not in aws.logs.getvalue()


@pytest.mark.parametrize("wrap", ["{}", "\ufeff{}\r\n", ' {{"webhook_url": " {} "}}'])
def test_a_webhook_is_read_bare_or_from_json(wrap):
    assert parse_credentials(wrap.format("https://hooks.example.com/a")).webhook_url == "https://hooks.example.com/a"


@pytest.mark.parametrize(
    "text", ["http://example.com/private", "private", "{private", json.dumps({"bot_token": "private"})]
)
def test_a_bad_secret_is_refused_without_quoting_it(text):
    with pytest.raises(Unreadable) as refusal:
        parse_credentials(text)
    assert "private" not in str(refusal.value)


def test_a_long_report_is_cut_between_lines_and_says_how_many_are_missing():
    lines = [f"{number:03} {'x' * 95}" for number in range(200)]
    _, _, short, _, long = report("Title", {"Short": ["one"], "Long": lines}).blocks
    *shown, last = long["text"]["text"].splitlines()
    assert (short["text"]["text"], shown, last) == ("one", lines[:29], "And 171 more lines.")
