"""The function URL that Slack calls. It checks the request, hands it to `react` or the hub, and answers at once."""

import json
import os
from base64 import b64decode
from dataclasses import asdict
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.chat.service import Undelivered
from gpu_warden.chat.slack.requests import MOST_BYTES, Signed

from .events import FROM_SLACK
from .runtime import deployment_of, logger


def handler(event: Any, context: LambdaContext) -> dict[str, Any]:
    try:
        raw = event["body"]
        headers = {name.lower(): str(value) for name, value in event["headers"].items()}
        body = b64decode(raw) if event.get("isBase64Encoded") else raw.encode()
        if len(body) > MOST_BYTES:
            return _refuse(status=413, why="too large")
        signed = Signed(body.decode(), headers["x-slack-request-timestamp"], headers["x-slack-signature"])
        if not signed.is_genuine(deployment_of(context).slack().credentials.signing_secret):
            return _refuse(status=401, why="forged or old, or no signing secret is set")
    except (AttributeError, KeyError, TypeError, ValueError, Undelivered):
        return _refuse(status=401, why="unsigned, or no signing secret is set")
    deployment_of(context).clients.functions.invoke(
        FunctionName=os.environ["GPU_WARDEN_REACT"],
        InvocationType="Event",
        Payload=json.dumps({"source": FROM_SLACK, "detail": asdict(signed)}),
    )
    return {"statusCode": 200, "body": ""}


def _refuse(status: int, why: str) -> dict[str, Any]:
    logger.warning("Refused a request: %s.", why)
    return {"statusCode": status, "body": ""}
