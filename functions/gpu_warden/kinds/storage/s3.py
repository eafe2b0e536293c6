"""Reading a region's large buckets. CloudWatch has their sizes, so no bucket is listed and no object is read."""

from collections.abc import Iterable, Sequence

from gpu_warden.aws.clients import FAILURES, code_of, describe
from gpu_warden.aws.metrics import Query
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY, floor, some_of
from gpu_warden.engine.capabilities.survey import Survey
from gpu_warden.engine.fan_out import side_by_side

from .rules.buckets import Bucket, bucket_line, has_small_objects, is_candidate, monthly_cost, needs_tiering
from .rules.shared import GIGABYTE, Context, Judged, not_judged

MOST_BUCKETS = 50  # whose rules are read, with a call for each
LATEST_SIZE = 4 * DAY  # S3 measures once a day, and is a day or two late
_NAMESPACE = "AWS/S3"
_SIZE = "BucketSizeBytes"
_STANDARD = "StandardStorage"


def read_buckets(survey: Survey, context: Context) -> Judged:
    def costs(some: Iterable[Bucket]) -> list[tuple[Resource, float | None]]:
        return [(bucket.resource, monthly_cost(bucket, context)) for bucket in some]

    series = survey.account.metrics.series({"StorageType": _STANDARD, "BucketName": None}, _NAMESPACE, _SIZE)
    names = sorted({dict(query.dimensions)["BucketName"] for query in series})
    sizes = _latest(survey, names, _SIZE, _STANDARD)
    ours = _chosen_for_copies(survey)
    buckets = (Bucket(name, size / GIGABYTE) for name, size in sizes.items())
    large = sorted((bucket for bucket in buckets if is_candidate(bucket, ours)), key=lambda bucket: -bucket.gigabytes)
    untiered = _untiered(survey, large[:MOST_BUCKETS])
    counts = _latest(survey, [bucket.name for bucket in untiered], "NumberOfObjects", "AllStorageTypes")
    counted = [bucket._replace(objects=counts.get(bucket.name)) for bucket in untiered]
    unsized = [name for name in names if name not in sizes]
    return Judged(
        [bucket_line(bucket, context) for bucket in counted if not has_small_objects(bucket)],
        not_judged("large bucket", f"beyond the {MOST_BUCKETS} largest", costs(large[MOST_BUCKETS:]))
        + not_judged("large bucket", "of objects too small for tiering", costs(filter(has_small_objects, counted)))
        + ([f"A recent size of these buckets: {some_of(unsized)}."] if unsized else []),
    )


def _chosen_for_copies(survey: Survey) -> set[str]:
    accounts = filter(None, (survey.account, survey.stack))
    return {each.settings.host_check.bucket_in(survey.account_id, each.clients.region) for each in accounts}


def _latest(survey: Survey, names: Sequence[str], metric: str, storage_type: str) -> dict[str, float]:
    """Leaves out the buckets that have no recent reading."""
    queries = {
        name: Query(_NAMESPACE, metric, (("BucketName", name), ("StorageType", storage_type)), "Average")
        for name in names
    }
    read = survey.account.metrics.read_series(queries, floor(survey.end - LATEST_SIZE, DAY), survey.end, DAY)
    if any(series.failed for series in read.values()):
        survey.report(metric, f"The {metric} of some buckets could not be read.")
    return {name: series.points[-1].value for name, series in read.items() if series.points}


def _untiered(survey: Survey, buckets: Sequence[Bucket]) -> list[Bucket]:
    """A bucket whose rules cannot be read is not taken to have none."""
    if not buckets:
        return []
    client = survey.account.clients.s3

    def is_untiered(bucket: Bucket) -> bool:
        try:
            return needs_tiering(client.get_bucket_lifecycle_configuration(Bucket=bucket.name).get("Rules", []))
        except FAILURES as error:
            if code_of(error) not in ("NoSuchLifecycleConfiguration", "NoSuchBucket"):
                raise
            return code_of(error) == "NoSuchLifecycleConfiguration"

    answers = dict(zip(buckets, side_by_side(buckets, is_untiered), strict=True))
    if failed := {bucket.name: answer for bucket, answer in answers.items() if isinstance(answer, BaseException)}:
        why = describe(next(iter(failed.values())))
        survey.report("buckets", f"The lifecycle rules of {some_of(list(failed))} could not be read: {why}")
    return [bucket for bucket, answer in answers.items() if answer is True]
