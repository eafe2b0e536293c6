"""The rights that counting HyperPod clusters needs."""

from gpu_warden.aws.access import KEEP_UPTIMES, Access, allow
from gpu_warden.core.settings import Settings


def access(settings: Settings) -> Access:
    read = allow("sagemaker", "ListClusters ListClusterNodes ListTags")
    return Access({"endpoints": [read, KEEP_UPTIMES], "digest": [read]})
