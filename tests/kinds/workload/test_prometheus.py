"""Answers that a real Prometheus does not give on demand."""

import re
import subprocess
import sys
from hashlib import sha256

import httpx2
import pytest

from gpu_warden.kinds.workload.model.facts import Broken
from gpu_warden.kinds.workload.readings.prometheus import Prometheus
from tests.kubernetes.authenticator import signature

HINT = 'PromQL info: metric might not be a counter: "nv_inference_request_success"'
EMPTY = {"status": "success", "data": {"result": []}}


@pytest.fixture
def answer_with(monkeypatch):
    """Returns the list that gets each request."""

    def install(status=200, **content):
        requests = []

        def post(url, *, timeout, **request):
            requests.append(httpx2.Request("POST", url, **request))
            return httpx2.Response(status, **content)

        monkeypatch.setattr(httpx2, "post", post)
        return requests

    return install


@pytest.mark.parametrize(
    ("address", "region"),
    [
        ("ws-12345678", "us-east-1"),
        ("https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-12345678", "eu-west-1"),
    ],
)
def test_a_workspace_is_asked_with_a_signature_over_the_form(aws, answer_with, address, region):
    requests = answer_with(json=EMPTY)
    Prometheus(address, {}, aws.deployment.clients).at("up + 1", aws.start)
    ((url, headers, body),) = [(request.url, request.headers, request.content) for request in requests]
    assert url == f"https://aps-workspaces.{region}.amazonaws.com/workspaces/ws-12345678/api/v1/query"
    names, given = re.search("SignedHeaders=(.*), Signature=(.*)", headers["Authorization"]).groups()
    signed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    lines = ["POST", url.path, "", signed, names, sha256(body).hexdigest()]
    assert given == signature(lines, headers["X-Amz-Date"], f"20270112/{region}/aps/aws4_request")


def test_any_other_server_never_sees_aws_credentials(aws, answer_with):
    requests = answer_with(json=EMPTY)
    address = "https://aps-workspaces.us-east-1.amazonaws.com.example.com/workspaces/ws-12345678"
    Prometheus(address, {}, aws.deployment.clients).at("up", aws.start)
    assert "Authorization" not in requests[0].headers


def test_a_hint_about_a_counters_name_is_no_partial_answer(aws, answer_with):
    answer_with(json=EMPTY | {"warnings": [HINT]})
    assert Prometheus("http://127.0.0.1:9", {}, None).at("up", aws.start) == []


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"text": "<html>Sign in</html>"}, "not a query's result"),
        ({"status": 422, "json": {"status": "error", "error": "too many samples"}}, "too many samples"),
        ({"status": 403, "json": {"message": "not authorized"}}, "not authorized"),
        ({"json": EMPTY | {"isPartial": True}}, "only a part"),
        ({"json": EMPTY | {"warnings": ["a store did not answer"]}}, "only a part"),
        ({"json": EMPTY | {"warnings": [HINT, "a store did not answer"]}}, "a store did not answer"),
    ],
)
def test_an_odd_or_partial_answer_is_a_broken_link(aws, answer_with, answer, words):
    answer_with(**answer)
    with pytest.raises(Broken, match=words):
        Prometheus("http://127.0.0.1:9", {}, None).at("up", aws.start)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("handlers.sweep", "lightkube|httpx2|kinds.workload|aws.access|money.ledger"),
        ("handlers.endpoints", "kinds.host|kinds.job|kinds.workload"),
        *(
            (module, "lightkube|httpx2|yaml")
            for module in ("handlers.digest", "cli.find_waste.workloads", "cli.set_up.doctor", "cli.find_waste.audit")
        ),
    ],
)
def test_only_a_look_at_a_cluster_imports_its_client(module, unwanted):
    script = f"import sys, gpu_warden.{module}; print(*sys.modules)"
    assert not re.findall(unwanted, subprocess.check_output([sys.executable, "-c", script], text=True))
