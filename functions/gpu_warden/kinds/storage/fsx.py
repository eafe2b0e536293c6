"""Reading a region's Lustre file systems, and a week of their traffic."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gpu_warden.aws.clients import Json, parse_each, tag_map
from gpu_warden.aws.metrics import Query
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR
from gpu_warden.engine.capabilities.survey import Survey

from .rules.lustre import FileSystem, idle_line, monthly_cost
from .rules.shared import Context, Judged, not_judged

_GOING_OR_COMING = ("CREATING", "DELETING", "FAILED")


def read_file_systems(survey: Survey, context: Context) -> Judged:
    pages = survey.account.clients.fsx.get_paginator("describe_file_systems").paginate()
    listed = (each for page in pages for each in page["FileSystems"] if each.get("FileSystemType") == "LUSTRE")
    billed = (each for each in listed if each.get("Lifecycle") not in _GOING_OR_COMING)
    systems = _with_traffic(survey, list(parse_each(billed, _file_system, survey.report, name="FileSystemId")))
    quiet = [system for system in systems if not system.is_in_use]
    idle = [system for system in quiet if system.can_be_judged]
    linked = survey.attempt("the links of Lustre file systems to S3", partial(_linked, survey)) if idle else None
    unjudged = [(system.resource, monthly_cost(system, context)) for system in quiet if not system.can_be_judged]
    return Judged(
        [idle_line(system, linked, context) for system in idle],
        not_judged("Lustre file system", "without a week of readings, or managed by Kubernetes", unjudged),
    )


def _file_system(described: Json) -> FileSystem:
    lustre = described.get("LustreConfiguration", {})
    deployment = lustre.get("DeploymentType", "SCRATCH_1")
    tags = tag_map(described.get("Tags", []))
    return FileSystem(
        resource=Resource(described["FileSystemId"], tags.get("Name", ""), deployment, tags=tags, kind="file system"),
        gigabytes=described.get("StorageCapacity"),
        storage_type=described.get("StorageType", "SSD"),
        throughput=None if deployment.startswith("SCRATCH") else lustre.get("PerUnitStorageThroughput"),
        has_own_link=bool(lustre.get("DataRepositoryConfiguration", {}).get("ExportPath")),
    )


def _with_traffic(survey: Survey, systems: Sequence[FileSystem]) -> list[FileSystem]:
    def queries(system: FileSystem) -> list[Query]:
        which = (("FileSystemId", system.resource.id),)
        return [Query("AWS/FSx", name, which, "Sum") for name in ("DataReadBytes", "DataWriteBytes")]

    wanted = (query for system in systems for query in queries(system))
    read = survey.account.metrics.read(wanted, survey.end - WEEK, survey.end, HOUR)
    if None in read.values():
        survey.report("Lustre", "The traffic of some Lustre file systems could not be read.")
    return [
        replace(system, reads=read[reads] or (), writes=read[writes] or ())
        for system, (reads, writes) in zip(systems, map(queries, systems), strict=True)
    ]


def _linked(survey: Survey) -> set[str]:
    """botocore has no paginator for this call."""
    ids: set[str] = set()
    request: Json = {}
    while True:
        page = survey.account.clients.fsx.describe_data_repository_associations(**request)
        ids.update(link.get("FileSystemId", "") for link in page.get("Associations", []))
        if not page.get("NextToken"):
            return ids
        request = {"NextToken": page["NextToken"]}
