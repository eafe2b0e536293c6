"""The way into an EKS cluster with AWS credentials."""

from base64 import urlsafe_b64encode

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import NoCredentialsError
from lightkube import KubeConfig
from lightkube.config import models

from gpu_warden.aws.clients import FAILURES, Clients, Json, code_of, describe
from gpu_warden.core.settings.clusters import Cluster

from ..model.facts import NO_SUCH_CLUSTER, Broken, Link, rbac_fix
from .api import KubeApi, client_for


def from_eks(clients: Clients, cluster: Cluster) -> KubeApi:
    described = _describe(clients, cluster.name)
    server = models.Cluster(described["endpoint"], certificate_auth_data=described["certificateAuthority"]["data"])
    config = KubeConfig.from_one(cluster=server, user=models.User(token=token_for(clients, cluster.name))).get()
    assert config
    fixes = {
        Link.NETWORK: _network_fix(cluster, described.get("resourcesVpcConfig", {})),
        Link.SIGN_IN: _sign_in_fix(cluster, described.get("accessConfig", {})),
        Link.RBAC: rbac_fix(cluster.name),
    }
    return KubeApi(client_for(config), fixes, context=described["arn"])


def token_for(clients: Clients, name: str) -> str:
    """A signed request to STS, which the cluster sends on to learn who we are. It lasts 15 minutes."""
    url = f"https://{host_of('sts', clients.region)}/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest(method="GET", url=url, headers={"x-k8s-aws-id": name})
    SigV4QueryAuth(credentials_of(clients), "sts", clients.region, expires=60).add_auth(request)
    return "k8s-aws-v1." + urlsafe_b64encode(str(request.url).encode()).decode().rstrip("=")


def _describe(clients: Clients, name: str) -> Json:
    try:
        described: Json = clients.eks.describe_cluster(name=name)["cluster"]
    except FAILURES as error:
        if code_of(error) == "ResourceNotFoundException":
            fix = "Correct its name in [[cluster]], then run `make deploy`."
            reason = f"EKS has no cluster called {name} in {clients.region}."
            raise Broken(Link.EKS, reason, fix, NO_SUCH_CLUSTER) from None
        fix = "Allow eks:DescribeCluster. A function in subnets also needs a NAT gateway to reach AWS."
        raise Broken(Link.EKS, f"EKS did not describe it: {describe(error)}", fix) from None
    if not (described.get("endpoint") and described.get("certificateAuthority", {}).get("data")):
        found = f"It has no endpoint. Its status is {described.get('status')}."
        raise Broken(Link.EKS, found, "Wait until it is ACTIVE.")
    return described


def _network_fix(cluster: Cluster, network: Json) -> str:
    if cluster.subnets:
        return f"Open port 443 in the cluster's security group to {', '.join(cluster.security_groups)}."
    if network.get("endpointPublicAccess", True) and "0.0.0.0/0" in network.get("publicAccessCidrs", ["0.0.0.0/0"]):
        return "Its endpoint is open to all, so check the cluster's health in the EKS console."
    return "Its endpoint is not open to all. Give [[cluster]] subnets and security_groups, then run `make deploy`."


def _sign_in_fix(cluster: Cluster, access: Json) -> str:
    if access.get("authenticationMode") == "CONFIG_MAP":
        change = "--access-config authenticationMode=API_AND_CONFIG_MAP"
        return f"Turn on access entries: aws eks update-cluster-config --name {cluster.name} {change}"
    return "The role needs an EKS access entry with the group gpu-warden. `make deploy` makes one for the function."


def host_of(service: str, region: str) -> str:
    return f"{service}.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")


def credentials_of(clients: Clients) -> ReadOnlyCredentials:
    if not (credentials := clients.session.get_credentials()):
        raise NoCredentialsError
    return credentials.get_frozen_credentials()
