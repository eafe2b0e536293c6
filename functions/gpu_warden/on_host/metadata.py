"""Instance metadata, through IMDSv2 only, and never through a proxy."""

from __future__ import annotations

import os
from http.client import HTTPException
from urllib.request import ProxyHandler, Request, build_opener


def metadata_is_disabled() -> bool:
    return os.environ.get("AWS_EC2_METADATA_DISABLED", "").strip().lower() == "true"


def read_metadata(path: str) -> str:
    """Returns "" off EC2, and for a path that does not exist."""
    if metadata_is_disabled():
        return ""
    try:
        token = _ask_metadata("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        return _ask_metadata("GET", path, {"X-aws-ec2-metadata-token": token})
    except (OSError, HTTPException):
        return ""


def _ask_metadata(method: str, path: str, headers: dict[str, str]) -> str:
    endpoint = (os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or "http://169.254.169.254").rstrip("/")
    request = Request(f"{endpoint}/latest/{path}", headers=headers, method=method)
    with build_opener(ProxyHandler({})).open(request, timeout=2) as answer:
        return str(answer.read().decode().strip())
