"""Storage that belongs to no simulated host: volumes, snapshots, images, buckets, file systems and Studio spaces."""

from collections.abc import Callable

from .base import Json, Refused, paged
from .hosts.documents import S3
from .hosts.ec2 import Ec2
from .hosts.machine import Machine
from .sagemaker import SageMaker


class Ec2WithStorage(Ec2):
    """A call that names nothing lists what a test has left lying around, as EC2 would describe it."""

    def __init__(self, watch: Callable[[Machine], None]) -> None:
        super().__init__(watch)
        self.other_volumes: list[Json] = []
        self.other_snapshots: list[Json] = []
        self.other_images: list[Json] = []
        self.images_in_use: set[str] = set()
        self.images_in_parameters: set[str] = set()

    def describe_volumes(self, request: Json) -> Json:
        if seeds := [each["Values"] for each in request.get("Filters", []) if each["Name"] == "snapshot-id"]:
            made = [volume for volume in self.other_volumes if volume.get("SnapshotId") in seeds[0]]
            return paged("Volumes", made, request, most=500)
        if request.keys() & {"VolumeIds", "Filters"}:
            return super().describe_volumes(request)
        return paged("Volumes", self.other_volumes, request, most=500)

    def describe_snapshots(self, request: Json) -> Json:
        if "Filters" in request:
            return super().describe_snapshots(request)
        return paged("Snapshots", self.other_snapshots, request, most=1000)

    def describe_images(self, request: Json) -> Json:
        if "Owners" not in request:
            return super().describe_images(request)
        listed = [
            image for image in self.other_images if request.get("IncludeDisabled") or image["State"] != "disabled"
        ]
        return paged("Images", listed, request, most=1000)

    def describe_image_references(self, request: Json) -> Json:
        if len(request["ImageIds"]) > 10 or not request.keys() & {"ResourceTypes", "IncludeAllResourceTypes"}:
            raise Refused("InvalidParameterValue")
        used = self.images_in_use | (self.images_in_parameters if request.get("IncludeAllResourceTypes") else set())
        return {"ImageReferences": [{"ImageId": image} for image in request["ImageIds"] if image in used]}


class S3WithRules(S3):
    def __init__(self) -> None:
        super().__init__()
        self.lifecycle_rules: dict[str, list[Json]] = {}  # of each bucket that exists

    def get_bucket_lifecycle_configuration(self, request: Json) -> Json:
        if request["Bucket"] not in self.lifecycle_rules:
            raise Refused("NoSuchBucket", status=404)
        if not (rules := self.lifecycle_rules[request["Bucket"]]):
            raise Refused("NoSuchLifecycleConfiguration", status=404)
        return {"Rules": rules}


class SageMakerWithSpaces(SageMaker):
    def __init__(self) -> None:
        super().__init__()
        self.spaces: list[Json] = []

    def list_spaces(self, request: Json) -> Json:
        return paged("Spaces", self.spaces, request, most=100)


class Fsx:
    def __init__(self) -> None:
        self.file_systems: list[Json] = []
        self.links: list[Json] = []  # to S3

    def describe_file_systems(self, request: Json) -> Json:
        return paged("FileSystems", self.file_systems, request, most=50)

    def describe_data_repository_associations(self, request: Json) -> Json:
        return paged("Associations", self.links, request, most=25)
