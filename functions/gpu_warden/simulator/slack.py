"""Slack on loopback: an incoming webhook, response URLs, and the three Web API methods that a bot uses."""

import json
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl

from gpu_warden.clock import now

from .services.base import Json


@dataclass
class Post:
    at: datetime
    body: Json

    @property
    def lines(self) -> list[str]:
        return list(_texts(self.body.get("blocks") or self.body))

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


class SlackStandIn(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.webhook = f"{self.url}/services/T0/B0/not-for-logs"
        self.posts: list[Post] = []
        self.direct: list[Post] = []
        self.closed_channels: set[str] = set()
        self.edits: list[Post] = []
        self.replies: list[Post] = []
        self.members: dict[str, str] = {}  # by e-mail address
        self.statuses: list[int] = []  # for the next requests, before `status` applies again
        self.status = 200
        self._is_open = True
        self._serving = Thread(target=self._serve, daemon=True)
        self._serving.start()

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        socket.create_connection(("127.0.0.1", self.server_port)).close()  # which ends its wait for a request
        self._serving.join()
        self.server_close()

    def _serve(self) -> None:
        """`serve_forever` would poll, which either slows the simulation down or makes it slow to end."""
        while self._is_open:
            self.handle_request()

    def about(self, resource: str) -> list[Post]:
        return [post for post in self.posts if resource in post.text]

    def answer(self, path: str, body: Json) -> tuple[int, str | Json]:
        if (status := self.statuses.pop(0) if self.statuses else self.status) != 200:
            return status, "unavailable"
        if not body:
            return 400, "no_text"
        if path.endswith("users.lookupByEmail"):
            member = self.members.get(body["email"])
            return 200, {"ok": True, "user": {"id": member}} if member else {"ok": False, "error": "users_not_found"}
        if not _within_limits(body.get("blocks", [])):
            return 400, "invalid_blocks"
        channel = body.get("channel", "")
        if channel in self.closed_channels:
            return 200, {"ok": False, "error": "channel_not_found"}
        post = Post(now(), body)
        if path.endswith("chat.update"):
            self.edits.append(post)
        elif "/response" in path:
            self.replies.append(post)
        elif channel.startswith(("U", "W")):
            self.direct.append(post)
        else:
            self.posts.append(post)
        return 200, {"ok": True, "channel": channel, "ts": f"{len(self.posts)}.0"} if path.startswith("/api") else "ok"


class _Handler(BaseHTTPRequestHandler):
    server: SlackStandIn

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["Content-Length"])).decode()
        status, answer = self.server.answer(self.path, json.loads(raw) if raw[:1] == "{" else dict(parse_qsl(raw)))
        self.send_response(status)
        self.send_header("Retry-After", "2")
        self.send_header("Location", "/")
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    def do_GET(self) -> None:
        """Where a redirect leads."""
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok")

    do_PUT = do_POST  # CloudFormation's response URL

    def log_message(self, *_: Any) -> None:
        """Requests are kept in lists instead."""


def _within_limits(blocks: list[Json]) -> bool:
    longest = {"header": 150, "section": 3000}
    sized = [(len(block["text"]["text"]), longest[block["type"]]) for block in blocks if block["type"] in longest]
    return len(blocks) <= 50 and all(0 < length <= most for length, most in sized)


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(node.get("text"), str):
        yield node["text"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _texts(child)
