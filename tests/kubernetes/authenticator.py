"""What EKS and STS do with a token. The signature is worked out here afresh, without botocore."""

import hmac
import json
import os
from base64 import urlsafe_b64decode
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

CLUSTER = "research"
PREFIX = "k8s-aws-v1."


def signature(request_lines, moment, scope):
    key = f"AWS4{os.environ['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    digest = sha256("\n".join(request_lines).encode()).hexdigest()
    return hmac.digest(key, f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{digest}".encode(), "sha256").hex()


def is_genuine(token):
    if not token.startswith(PREFIX) or "=" in token:
        return False
    url = urlsplit(urlsafe_b64decode(token.removeprefix(PREFIX) + "==").decode())
    query = dict(parse_qsl(url.query))
    given = query.pop("X-Amz-Signature")
    lines = [
        "GET",
        url.path,
        urlencode(sorted(query.items()), quote_via=quote),
        f"host:{url.netloc}\nx-k8s-aws-id:{CLUSTER}\n",
        "host;x-k8s-aws-id",
        sha256(b"").hexdigest(),
    ]
    scope = query["X-Amz-Credential"].partition("/")[2]
    is_for_sts = (url.scheme, url.netloc, query["Action"]) == (
        "https",
        "sts.us-east-1.amazonaws.com",
        "GetCallerIdentity",
    )
    is_short = int(query["X-Amz-Expires"]) <= 900
    return is_for_sts and is_short and given == signature(lines, query["X-Amz-Date"], scope)


class _Reviews(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        user = {"username": "the-clusters-function", "groups": ["gpu-warden"]}
        review["status"] = {"authenticated": is_genuine(review["spec"]["token"]), "user": user}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def log_message(self, *_):
        pass


@contextmanager
def authenticator():
    """Yields its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Reviews) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
