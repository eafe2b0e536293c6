import subprocess
import sys

import pytest

from gpu_warden.chat.slack.client import Refusal


@pytest.mark.parametrize(("code", "is_outage"), [("invalid_blocks_format", False), ("invalid_auth", True), ("", True)])
def test_the_code_of_a_refusal_says_whether_other_messages_would_fail_too(code, is_outage):
    assert Refusal("msg_too_long", code).is_outage is is_outage


def test_the_sweep_starts_without_slacks_library():
    script = "import sys, gpu_warden.handlers.sweep; print(*sys.modules)"
    assert "slack_sdk" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
