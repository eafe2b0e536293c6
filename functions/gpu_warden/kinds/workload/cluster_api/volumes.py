"""Where each of a pod's volumes keeps its files, from the API server's JSON."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from gpu_warden.aws.clients import Json

from ..model.facts import Storage, Volume

_ON_THE_NETWORK = frozenset({"nfs", "awsElasticBlockStore", "cephfs", "rbd", "iscsi", "fc", "glusterfs"})
_WITHOUT_FILES = frozenset({"configMap", "secret", "projected", "downwardAPI", "image"})
_NEVER_WORK = ("/dev/", "/proc/", "/sys/", "/run/", "/var/run/", "/etc/localtime/", "/etc/timezone/")
_SYSTEM_FOLDERS = ("/etc/", "/usr/", "/lib/")
_USUAL_HOME = "/home/jovyan"
# What webhooks add to pods, for sockets, certificates, libraries and a downloaded model: of Istio, Linkerd, KServe,
# Datadog and OpenTelemetry.
_INJECTED = (
    "istio-data",
    "workload-socket",
    "credential-socket",
    "workload-certs",
    "linkerd-proxy-init-xtables-lock",
    "kserve-provision-location",
    "datadog-auto-instrumentation",
    "datadog-auto-instrumentation-etc",
    *(f"opentelemetry-auto-instrumentation{end}" for end in ("", "-python", "-java", "-nodejs", "-dotnet")),
)
_WIDE_PLACES = ("/zone", "/zone-id", "/region")


def volumes_of(pod: Json, main: Sequence[Json]) -> tuple[Volume, ...]:
    """Only those that can hold somebody's files. `main` are the containers that do its work."""
    everywhere = _mounts_of([*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())])
    in_main = _mounts_of(main)
    found = []
    for volume in pod["spec"].get("volumes") or ():
        name = volume["name"]
        source: Json = next((value for value in volume.values() if isinstance(value, dict)), {})
        is_only_read = bool(everywhere) and not _written(name, everywhere)
        if storage := _storage_of(volume, is_only_read=is_only_read):
            paths = _written(name, in_main) if everywhere else ["/"]
            paths = [] if source.get("readOnly") else paths
            is_home = any(_is_home(PurePosixPath(path), main) for path in paths)
            found.append(Volume(name, storage, source.get("claimName", ""), is_writable=bool(paths), is_home=is_home))
    return tuple(found)


def claims_of(persistent_volumes: Iterable[Json]) -> Iterator[tuple[tuple[str, str], Storage]]:
    """The namespace and name of each claim, and where its volume is."""
    for item in persistent_volumes:
        spec = item["spec"]
        claim = spec.get("claimRef")
        if claim and item.get("status", {}).get("phase") not in ("Released", "Failed"):  # its claim has gone
            storage = Storage.READ_ONLY if _is_read_only(spec) else Storage.NETWORK
            key = claim.get("namespace", ""), claim.get("name", "")
            yield key, Storage.NODE if _is_on_one_node(spec) else storage


def _mounts_of(containers: Iterable[Json]) -> list[Json]:
    return [mount for container in containers for mount in container.get("volumeMounts") or ()]


def _written(volume: str, mounts: Iterable[Json]) -> list[str]:
    """The paths at which that volume can be written to."""
    return [mount.get("mountPath", "") for mount in mounts if mount["name"] == volume and not mount.get("readOnly")]


def _is_home(path: PurePosixPath, main: Sequence[Json]) -> bool:
    """Its user works in its working folder, or else in its HOME, or else where Jupyter's images have one."""
    working = [container["workingDir"] for container in main if container.get("workingDir")]
    variables = (variable for container in main for variable in container.get("env") or ())
    homes = [variable.get("value", "") for variable in variables if variable["name"] == "HOME"]
    return any(PurePosixPath(folder).is_relative_to(path) for folder in working or homes or [_USUAL_HOME])


def _storage_of(volume: Json, *, is_only_read: bool) -> Storage | None:
    if "persistentVolumeClaim" in volume:
        return Storage.UNKNOWN  # until its claim is looked up
    if not _ON_THE_NETWORK.isdisjoint(volume):
        return Storage.NETWORK
    if not _WITHOUT_FILES.isdisjoint(volume):
        return None
    if path := volume.get("hostPath"):
        harmless = _NEVER_WORK + _SYSTEM_FOLDERS if is_only_read else _NEVER_WORK
        return None if f"{path['path']}/".startswith(harmless) and path.get("type") != "BlockDevice" else Storage.NODE
    if "emptyDir" in volume:
        return None if volume["emptyDir"].get("medium") or volume["name"] in _INJECTED else Storage.POD
    return None if volume.get("csi", {}).get("readOnly") else Storage.POD


def _is_read_only(spec: Json) -> bool:
    sources = (value for value in spec.values() if isinstance(value, dict))
    is_mounted_so = "ro" in spec.get("mountOptions", ()) or any(source.get("readOnly") for source in sources)
    return is_mounted_so or spec.get("accessModes") == ["ReadOnlyMany"]


def _is_on_one_node(spec: Json) -> bool:
    """Each local driver has its own key for a node, so any tie that is not to a zone or a region counts as one."""
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    rules = (rule for term in terms for kind in ("matchExpressions", "matchFields") for rule in term.get(kind, ()))
    return "local" in spec or "hostPath" in spec or not all(rule["key"].endswith(_WIDE_PLACES) for rule in rules)
