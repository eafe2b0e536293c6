"""Requests for one S3 object. Not every host has the AWS CLI, so we sign them."""

from __future__ import annotations

import hashlib
import hmac
import json
import os
import re
import time
from email.message import Message
from http.client import HTTPException
from typing import Callable, NamedTuple, Sequence
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

from ..metadata import read_metadata
from ..names import Fault
from ..system import CopyFailed

S3_TRIES = 5
BLOCK_BYTES = 4 * 2**20  # a body is a list of these, since TLS takes no more than 2 GB at once
_PASSING_ERRORS = ("RequestTimeout", "ExpiredToken", "InternalError", "SlowDown", "ServiceUnavailable")


class S3Refused(CopyFailed):
    def __init__(self, code: str, status: int) -> None:
        super().__init__(f"S3 answered {code}", Fault.S3)
        self.status = status


class S3Answer(NamedTuple):
    headers: Message
    blocks: list[bytes]

    @property
    def text(self) -> str:
        return b"".join(self.blocks).decode()


class S3Access(NamedTuple):
    endpoint: str
    region: str
    keys: Callable[[], dict[str, str]]  # AccessKeyId, SecretAccessKey and Token


class HostRole:
    """This host, and the credentials of its role."""

    def __init__(self) -> None:
        identity = json.loads(_required_metadata("dynamic/instance-identity/document"))
        region = identity["region"]
        partition = _required_metadata("meta-data/services/partition")
        domain = _required_metadata("meta-data/services/domain")
        self.arn = f"arn:{partition}:ec2:{region}:{identity['accountId']}:instance/{identity['instanceId']}"
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or f"https://s3.{region}.{domain}"
        self.access = S3Access(endpoint=endpoint, region=region, keys=self._read)
        self._keys: dict[str, str] = {}
        self._keys_last_until = 0.0

    def _read(self) -> dict[str, str]:
        """A copy can take hours. EC2 offers new keys five minutes before the old ones end."""
        if time.time() > self._keys_last_until:
            roles = "meta-data/iam/security-credentials/"
            role = read_metadata(roles)
            if not role:
                _required_metadata("meta-data/instance-id")  # the service itself may have fallen silent
                raise CopyFailed("this host has no IAM role", Fault.NO_ROLE)
            self._keys = json.loads(_required_metadata(roles + role))
            self._keys_last_until = time.time() + 60
        return self._keys


class S3Object:
    def __init__(self, access: S3Access, address: str) -> None:
        self._access = access
        bucket, _, key = address[len("s3://") :].partition("/")
        at_aws = access.endpoint.replace("https://s3.", f"https://{bucket}.s3.")
        self._url = f"{at_aws if at_aws != access.endpoint else f'{at_aws}/{bucket}'}/{quote(key)}"
        account = re.match(r"arn:[^:]+:ec2:[^:]+:(\d+):", key)
        self._owner = {"x-amz-expected-bucket-owner": account.group(1)} if account else {}

    def call(
        self,
        method: str,
        query: dict[str, str] | None = None,
        body: Sequence[bytes] = (),
        headers: dict[str, str] | None = None,
    ) -> S3Answer:
        headers = headers or {}
        if "x-amz-content-sha256" not in headers:
            headers = {**headers, "x-amz-content-sha256": sha256_of(body)}
        for earlier_tries in range(S3_TRIES):
            time.sleep(2**earlier_tries - 1)
            try:
                answer = _send(self._signed(method, query or {}, body, headers))
                # The last call of an upload can fail with the status 200.
                code = xml_value(answer.text, "Code") if method == "POST" else ""
                if not code:
                    return answer
                failure: CopyFailed = S3Refused(code, status=200)
            except HTTPError as error:
                code = xml_value(error.read().decode(), "Code") or str(error.code)
                failure = S3Refused(code, error.code)
                if error.code < 500 and code not in _PASSING_ERRORS:
                    break
            except (OSError, HTTPException) as error:
                failure = CopyFailed(f"S3 could not be reached: {error}", Fault.S3)
            except CopyFailed as error:  # its keys could not be read, which may pass
                failure = error
        raise failure

    def _signed(self, method: str, query: dict[str, str], body: Sequence[bytes], more: dict[str, str]) -> Request:
        """Signature Version 4. It covers the body, so S3 refuses a part that changed on its way."""
        keys = self._access.keys()
        url = urlsplit(self._url)
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = [moment[:8], self._access.region, "s3", "aws4_request"]
        parameters = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        headers = {"content-type": "application/octet-stream", "host": url.netloc, "x-amz-date": moment}
        headers.update(more, **self._owner)
        if keys["Token"]:
            headers["x-amz-security-token"] = keys["Token"]
        names = ";".join(sorted(headers))
        lines = "".join(f"{name}:{value}\n" for name, value in sorted(headers.items()))
        request = "\n".join([method, url.path, parameters, lines, names, headers["x-amz-content-sha256"]])
        to_sign = "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), sha256_of([request.encode()])])
        signature = f"AWS4{keys['SecretAccessKey']}".encode()
        for step in (*scope, to_sign):
            signature = hmac.digest(signature, step.encode(), "sha256")
        signer = "/".join([keys["AccessKeyId"], *scope])
        proof = f"AWS4-HMAC-SHA256 Credential={signer}, SignedHeaders={names}, Signature={signature.hex()}"
        headers["authorization"] = proof
        if body:
            headers["content-length"] = str(sum(map(len, body)))
        address = f"{self._url}?{parameters}" if parameters else self._url
        return Request(address, data=body or None, headers=headers, method=method)


def sha256_of(blocks: Sequence[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def xml_value(text: str, name: str) -> str:
    found = re.search(f"<{name}>([^<]*)<", text)
    return found.group(1) if found else ""


def _send(request: Request) -> S3Answer:
    with urlopen(request, timeout=120) as answer:
        blocks = list(iter(lambda: answer.read(BLOCK_BYTES), b""))
        if answer.length:
            raise OSError("the answer was cut short")
        return S3Answer(answer.headers, blocks)


def _required_metadata(path: str) -> str:
    text = read_metadata(path)
    if not text:
        raise CopyFailed("instance metadata does not answer", Fault.METADATA)
    return text
