"""Calls to a cluster's API server."""

import ssl
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import httpx2
from lightkube import ConfigError, SingleConfig
from lightkube.config.client_adapter import ConnectionParams

from gpu_warden.aws.clients import ODD_REPLY, Json

from ..model.facts import Broken, Link

PAGE_SIZE = 500
TIMEOUT = httpx2.Timeout(20, connect=5)
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_FIXES = {
    Link.NETWORK: "Check that `kubectl get nodes` works from here.",
    Link.SIGN_IN: "Sign in again, so that `kubectl get nodes` works.",
    Link.RBAC: "Ask an administrator for the rights that `gpu-warden connect-cluster NAME` prints.",
}


class Denied(Exception):
    """The API server answered, and did not make the change."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def client_for(config: SingleConfig) -> httpx2.Client:
    parameters = ConnectionParams(timeout=TIMEOUT).httpx_params(config)
    # Python 3.13 sets this, and then refuses the certificates of older EKS clusters.
    parameters["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT
    return httpx2.Client(**parameters)


def path_of(api_version: str, plural: str, namespace: str = "", name: str = "") -> str:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", plural, name)))


class KubeApi:
    def __init__(self, client: httpx2.Client, fixes: Mapping[Link, str] = _FIXES, context: str = "") -> None:
        self.context = context  # what kubectl calls the cluster
        self._client = client
        self._fixes = fixes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def versions(self) -> dict[str, Sequence[str]]:
        """Of each API group that the cluster serves, the preferred one first."""
        groups = (self.get("/apis") or {}).get("groups", ())
        return {group["name"]: [version["groupVersion"] for version in group["versions"]] for group in groups}

    def list(
        self, plural: str, api_version: str = "v1", *, metadata_only: bool = False, namespace: str = ""
    ) -> Iterator[Json]:
        """By default in all namespaces. A kind that the cluster does not serve has no objects."""
        headers = {"Accept": _METADATA_ONLY if metadata_only else "application/json"}
        token = ""
        while True:
            parameters = {"limit": str(PAGE_SIZE), "continue": token}
            answer = self._send("GET", path_of(api_version, plural, namespace), params=parameters, headers=headers)
            if answer.status_code == 404 and "." in api_version:
                return
            items, token = self._page(answer, plural)
            yield from items
            if not token:
                return

    def get(self, path: str) -> Json | None:
        answer = self._send("GET", path)
        if answer.status_code == 404:
            return None
        try:
            return dict(answer.raise_for_status().json())
        except (httpx2.HTTPError, *ODD_REPLY):
            raise self._broken(Link.NETWORK, f"Its API server did not give {path} ({answer.status_code}).") from None

    def patch(self, path: str, patch: Json, *, dry_run: bool = False) -> None:
        self._change("PATCH", path, patch, "application/merge-patch+json", dry_run=dry_run)

    def create(self, path: str, item: Json, *, dry_run: bool = False) -> None:
        self._change("POST", path, item, "application/json", dry_run=dry_run)

    def _change(self, method: str, path: str, body: Json, content_type: str, *, dry_run: bool) -> None:
        """After `Broken`, the change may have been made."""
        parameters = {"fieldManager": "gpu-warden"} | ({"dryRun": "All"} if dry_run else {})
        answer = self._send(method, path, json=body, params=parameters, headers={"Content-Type": content_type})
        if answer.is_client_error:
            raise Denied(answer.status_code, _complaint(answer))
        if not answer.is_success:
            raise self._broken(Link.NETWORK, f"Its API server failed: {_complaint(answer)}")

    def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            return self._client.request(method, path, **options)
        except httpx2.LocalProtocolError:  # its message would show the token
            raise self._broken(Link.SIGN_IN, "The token has a character that no token may have.") from None
        except httpx2.HTTPError as error:
            raise self._broken(Link.NETWORK, f"Its API server did not answer: {cause_of(error)}.") from None
        except (ConfigError, OSError, *ODD_REPLY) as error:  # from the program that the kubeconfig names
            raise self._broken(Link.SIGN_IN, f"No token could be had: {cause_of(error)}.") from None

    def _page(self, answer: httpx2.Response, plural: str) -> tuple[Iterator[Json], str]:
        if answer.status_code == 401:
            raise self._broken(Link.SIGN_IN, "Its API server does not accept our credentials.")
        if answer.status_code == 403:
            raise self._broken(Link.RBAC, f"Its API server does not let us list {plural}.")
        try:
            page = answer.raise_for_status().json()
            return iter(page["items"] or ()), page["metadata"].get("continue", "")
        except (httpx2.HTTPError, *ODD_REPLY):
            reason = f"Its API server gave no list of {plural} (status {answer.status_code})."
            raise self._broken(Link.NETWORK, reason) from None

    def _broken(self, link: Link, reason: str) -> Broken:
        return Broken(link, reason, self._fixes[link])


def _complaint(answer: httpx2.Response) -> str:
    try:
        message = str(answer.json()["message"]).rpartition("denied request: ")[2]
    except ODD_REPLY:
        message = f"status {answer.status_code}"
    return f"{message[:400].rstrip('.')}."


def cause_of(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
