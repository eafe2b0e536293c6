"""Reading a region's Studio spaces, and which of them have an app."""

from gpu_warden.aws.clients import Json, parse_each
from gpu_warden.core.units import some_of
from gpu_warden.engine.capabilities.survey import Survey

from .rules.shared import Context, Judged
from .rules.spaces import LARGE_GIGABYTES, Space, space_line


def read_spaces(survey: Survey, context: Context) -> Judged:
    sagemaker = survey.account.sagemaker
    listed = (space for space in sagemaker.listing("list_spaces", "Spaces") if space.get("Status") != "Deleting")
    spaces = list(parse_each(listed, _space, survey.report, name="SpaceName"))
    large = {space: space.gigabytes for space in spaces if space.gigabytes and space.gigabytes >= LARGE_GIGABYTES}
    apps = sagemaker.listing("list_apps", "Apps") if large else ()
    used = {(app["DomainId"], app.get("SpaceName")) for app in apps if app["Status"] not in ("Deleted", "Failed")}
    unsized = [space.name for space in spaces if space.gigabytes is None]
    return Judged(
        [space_line(space, size, context) for space, size in large.items() if (space.domain, space.name) not in used],
        [f"The size of these Studio spaces: {some_of(unsized)}."] if unsized else [],
    )


def _space(described: Json) -> Space:
    storage = described.get("SpaceSettingsSummary", {}).get("SpaceStorageSettings", {})
    return Space(
        domain=described["DomainId"],
        name=described["SpaceName"],
        gigabytes=storage.get("EbsStorageSettings", {}).get("EbsVolumeSizeInGb"),
        profile=described.get("OwnershipSettingsSummary", {}).get("OwnerUserProfileName", ""),
    )
