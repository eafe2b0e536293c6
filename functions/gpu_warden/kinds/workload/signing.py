"""For the requests to AWS that botocore has no client for."""

from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import NoCredentialsError

from gpu_warden.aws.clients import Clients


def host_of(service: str, region: str) -> str:
    return f"{service}.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")


def credentials_of(clients: Clients) -> ReadOnlyCredentials:
    if not (credentials := clients.session.get_credentials()):
        raise NoCredentialsError
    return credentials.get_frozen_credentials()
