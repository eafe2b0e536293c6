"""Requests as Slack would send them."""

import hashlib
import hmac
import json
from base64 import b64encode
from urllib.parse import urlencode

from gpu_warden.clock import now

SIGNING, OWNER, ADMIN, OTHER = "signing-key", "U0000000OWN1", "U0000000ADM1", "U0000000OTH1"


def signed(body, key=SIGNING, age=0):
    timestamp = f"{now().timestamp() - age:.0f}"
    signature = hmac.new(key.encode(), f"v0:{timestamp}:{body}".encode(), hashlib.sha256).hexdigest()
    headers = {"x-slack-request-timestamp": timestamp, "x-slack-signature": f"v0={signature}"}
    return {"headers": headers, "body": b64encode(body.encode()).decode(), "isBase64Encoded": True}


def click(aws, action, user=OTHER, post=-1):
    (buttons,) = [block["elements"] for block in aws.slack.posts[post].body["blocks"] if block["type"] == "actions"]
    (button,) = [button for button in buttons if button["action_id"] == action]
    payload = {"user": {"id": user}, "actions": [button], "response_url": f"{aws.slack.url}/response"}
    return urlencode({"payload": json.dumps(payload)})


def command(aws, text, reply_to=None):
    response_url = reply_to or f"{aws.slack.url}/response"
    return urlencode({"command": "/gpu-warden", "text": text, "user_id": OTHER, "response_url": response_url})
