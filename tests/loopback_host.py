"""What a program on an EC2 host can reach, on loopback: instance metadata, its own tags, and S3.

S3 is ministack's. Requests pass through here, since ministack checks no signature and never fails.
"""

import json
from hashlib import sha256
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

HOST = "i-0123456789abcdef0"
ARN = f"arn:aws:ec2:eu-west-1:111122223333:instance/{HOST}"
KEYS = {"AccessKeyId": "test", "SecretAccessKey": "host-secret", "Token": "host-token"}
ROLE_KEYS = "meta-data/iam/security-credentials/gpu-host"
METADATA = {
    "meta-data/instance-id": HOST,
    "meta-data/placement/region": "eu-west-1",
    "meta-data/services/partition": "aws",
    "meta-data/services/domain": "amazonaws.com",
    "meta-data/iam/security-credentials/": "gpu-host",
    ROLE_KEYS: json.dumps(KEYS),
    "dynamic/instance-identity/document": json.dumps(
        {"accountId": "111122223333", "region": "eu-west-1", "instanceId": HOST}
    ),
}


class LoopbackHost(ThreadingHTTPServer):
    def __init__(self, s3_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.s3_port = s3_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.metadata = dict(METADATA)
        self.markers = []
        self.puts = []  # the paths that S3 took
        self.signers = []  # the access key of each of those
        self.meddle = lambda method, path, body: body  # may change the body, or return a status and an error code
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def announce_interruption(self):
        self.metadata["meta-data/spot/instance-action"] = '{"action": "terminate", "time": "2027-01-12T10:02:00Z"}'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/latest/api/token":
            self.answer(200, b"token")
        elif self.path.startswith("/latest/"):
            text = self.server.metadata.get(self.path.removeprefix("/latest/"))
            has_token = self.headers["X-aws-ec2-metadata-token"] == "token"
            self.answer(200 if text and has_token else 404, (text or "").encode())
        elif self.path == "/":
            self.server.markers.append(dict(parse_qsl(body.decode()))["Tag.1.Value"].split()[0])
            self.answer(200, b"<CreateTagsResponse/>")
        else:
            self.s3(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def s3(self, body):
        if self.headers["x-amz-security-token"] == KEYS["Token"] and not self.is_signed(body):
            return self.refuse(403, "SignatureDoesNotMatch")
        body = self.server.meddle(self.command, self.path, body)
        if isinstance(body, tuple):
            return self.refuse(*body)
        s3 = HTTPConnection("127.0.0.1", self.server.s3_port)
        left_out = ("expect", "x-amz-content-sha256", "x-amz-expected-bucket-owner", "x-amz-security-token")
        s3.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k.lower() not in left_out})
        answer = s3.getresponse()
        if self.command == "PUT":
            self.server.puts.append(self.path)
            self.server.signers.append(self.headers["authorization"].split("=")[1].split("/")[0])
        return self.answer(answer.status, answer.read(), answer.getheaders())

    def is_signed(self, body):
        """As botocore would sign it."""
        proof = dict(part.split("=") for part in self.headers["authorization"].partition(" ")[2].split(", "))
        signed = {name: self.headers[name] for name in proof["SignedHeaders"].split(";")}
        request = AWSRequest(self.command, self.server.url + self.path, headers=signed)
        request.context["timestamp"] = signed["x-amz-date"]
        region = json.loads(self.server.metadata["dynamic/instance-identity/document"])["region"]
        signer = S3SigV4Auth(Credentials(*KEYS.values()), "s3", region)
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return (proof["Signature"], signed["x-amz-content-sha256"]) == (expected, sha256(body).hexdigest())

    def refuse(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code></Error>".encode())

    def answer(self, status, body, headers=()):
        self.send_response_only(status)
        sized = {"content-length": str(len(body))} | {name.lower(): value for name, value in headers}
        for name, value in sized.items():
            if name != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass
