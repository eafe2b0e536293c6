"""The objects that hold copies of local disks. Only their addresses and tags are kept."""

from gpu_warden.aws.clients import tag_map

from ..base import Json, Refused


class S3:
    def __init__(self) -> None:
        self.objects: dict[str, dict[str, str]] = {}  # the tags at each address

    def list_objects_v2(self, request: Json) -> Json:
        bucket = f"s3://{request['Bucket']}/"
        found = (address for address in self.objects if address.startswith(bucket + request["Prefix"]))
        return {"Contents": [{"Key": address.removeprefix(bucket)} for address in found]}

    def delete_object(self, request: Json) -> Json:
        self.objects.pop(_address(request), None)
        return {}

    def put_object_tagging(self, request: Json) -> Json:
        if _address(request) not in self.objects:
            raise Refused("NoSuchKey", status=404)
        self.objects[_address(request)] = tag_map(request["Tagging"]["TagSet"])
        return {}


def _address(request: Json) -> str:
    return f"s3://{request['Bucket']}/{request['Key']}"
