"""SageMaker: endpoints of every kind, notebooks, Studio apps, clusters and jobs. moto lacks or misreports most."""

from collections.abc import Sequence
from datetime import datetime

from gpu_warden.aws.clients import as_tags, tag_map
from gpu_warden.clock import now

from .base import Json, Refused, arn, paged
from .hosting import Hosting, find

DOMAIN = "d-simulated"


class SageMaker(Hosting):
    def __init__(self) -> None:
        super().__init__()
        self.notebooks: dict[str, Json] = {}
        self.apps: dict[str, Json] = {}  # by space
        self.jobs: dict[str, Json] = {}  # a job shows only from its CreationTime on
        self.processing_jobs: dict[str, Json] = {}
        self.clusters: dict[str, list[Json]] = {}  # the nodes of each HyperPod cluster
        self.idle_settings: Json = {}  # of the one domain
        self.tags: dict[str, dict[str, str]] = {}  # by ARN, of notebooks, spaces, clusters and processing jobs

    def add_notebook(self, name: str, ml_type: str, tags: dict[str, str], started: datetime) -> Json:
        self.tags[address := arn("sagemaker", f"notebook-instance/{name}")] = tags
        self.notebooks[name] = {
            "NotebookInstanceName": name,
            "NotebookInstanceArn": address,
            "InstanceType": ml_type,
            "NotebookInstanceStatus": "InService",
            "LastModifiedTime": started,
        }
        return self.notebooks[name]

    def add_app(self, space: str, ml_type: str, tags: dict[str, str], started: datetime) -> Json:
        self.tags[arn("sagemaker", f"space/{DOMAIN}/{space}")] = tags
        self.apps[space] = {
            "DomainId": DOMAIN,
            "SpaceName": space,
            "AppType": "JupyterLab",
            "AppName": "default",
            "Status": "InService",
            "CreationTime": started,
            "ResourceSpec": {"InstanceType": ml_type},
            "AppArn": arn("sagemaker", f"app/{DOMAIN}/{space}/JupyterLab/default"),
        }
        return self.apps[space]

    def add_cluster(self, name: str, ml_type: str, tags: dict[str, str], launches: Sequence[datetime]) -> None:
        self.tags[arn("sagemaker", f"cluster/{name}")] = tags
        self.clusters[name] = [
            {"InstanceId": f"i-{n}", "InstanceType": ml_type, "LaunchTime": at, "InstanceStatus": {"Status": "Running"}}
            for n, at in enumerate(launches)
        ]

    def add_processing_job(self, name: str, ml_type: str, tags: dict[str, str], start: datetime, end: datetime) -> None:
        self.tags[address := arn("sagemaker", f"processing-job/{name}")] = tags
        self.processing_jobs[name] = {
            "ProcessingJobName": name,
            "ProcessingJobArn": address,
            "ProcessingResources": {"ClusterConfig": {"InstanceType": ml_type, "InstanceCount": 1}},
            "ProcessingJobStatus": "Completed",
            "CreationTime": start,
            "ProcessingStartTime": start,
            "ProcessingEndTime": end,
            "LastModifiedTime": end,
        }

    def list_clusters(self, request: Json) -> Json:
        listed = [{"ClusterName": name, "ClusterArn": arn("sagemaker", f"cluster/{name}")} for name in self.clusters]
        return paged("ClusterSummaries", listed, request, most=100)

    def list_cluster_nodes(self, request: Json) -> Json:
        return paged("ClusterNodeSummaries", find(self.clusters, request["ClusterName"]), request, most=100)

    def list_processing_jobs(self, request: Json) -> Json:
        """A job shows only once it has ended."""
        after = request.get("LastModifiedTimeAfter", now())
        ended = (job for job in self.processing_jobs.values() if after < job["LastModifiedTime"] <= now())
        listed = [job for job in ended if job["CreationTime"] < request["CreationTimeBefore"]]
        return paged("ProcessingJobSummaries", listed, request, most=100)

    def describe_processing_job(self, request: Json) -> Json:
        return find(self.processing_jobs, request["ProcessingJobName"])

    def get_resources(self, request: Json) -> Json:
        """This call is the tagging API's, which lower-cases ARNs."""
        endpoints = self.endpoints.values()
        tagged = [{"ResourceARN": endpoint.arn.lower(), "Tags": as_tags(endpoint.tags)} for endpoint in endpoints]
        return paged("ResourceTagMappingList", tagged, request, most=100, token="PaginationToken")

    def list_tags(self, request: Json) -> Json:
        address = request["ResourceArn"]
        if job := self.jobs.get(address.partition(":training-job/")[2]):
            return {"Tags": job.get("Tags", [])}
        if any(app["AppArn"] == address and app["Status"] != "InService" for app in self.apps.values()):
            raise Refused("ValidationException", "The app does not exist")
        served = self.endpoints.get(address.partition(":endpoint/")[2])
        return {"Tags": as_tags(served.tags if served else self.tags.get(address, {}))}

    def add_tags(self, request: Json) -> Json:
        if any(sign in tag["Value"] for tag in request["Tags"] for sign in ",;\N{EN DASH}"):
            raise Refused("ValidationException", "A tag value holds a character that is not allowed")
        address = request["ResourceArn"]
        endpoint = address.partition(":endpoint/")[2]
        tags = find(self.endpoints, endpoint).tags if endpoint else find(self.tags, address)
        tags.update(tag_map(request["Tags"]))
        return {}

    def list_notebook_instances(self, request: Json) -> Json:
        wanted = request.get("StatusEquals")
        listed = [item for item in self.notebooks.values() if wanted in (None, item["NotebookInstanceStatus"])]
        return paged("NotebookInstances", listed, request, most=100)

    def describe_notebook_instance(self, request: Json) -> Json:
        return find(self.notebooks, request["NotebookInstanceName"])

    def stop_notebook_instance(self, request: Json) -> Json:
        self.describe_notebook_instance(request).update(NotebookInstanceStatus="Stopped", LastModifiedTime=now())
        return {}

    def list_apps(self, request: Json) -> Json:
        return paged("Apps", list(self.apps.values()), request, most=100)

    def describe_app(self, request: Json) -> Json:
        return find(self.apps, request["SpaceName"])

    def delete_app(self, request: Json) -> Json:
        self.describe_app(request)["Status"] = "Deleted"
        return {}

    def describe_space(self, request: Json) -> Json:
        return {
            "SpaceArn": arn("sagemaker", f"space/{DOMAIN}/{request['SpaceName']}"),
            "SpaceSharingSettings": {"SharingType": "Private"},
            "OwnershipSettings": {"OwnerUserProfileName": "research"},
        }

    def describe_domain(self, request: Json) -> Json:
        lifecycle = {"AppLifecycleManagement": {"IdleSettings": self.idle_settings}}
        return {"DefaultUserSettings": {"JupyterLabAppSettings": lifecycle}}

    def describe_user_profile(self, request: Json) -> Json:
        return {"UserSettings": {}}

    def search(self, request: Json) -> Json:
        (condition,) = request["SearchExpression"]["Filters"]
        jobs = [_as_of_now(job) for job in self.jobs.values() if job["CreationTime"] <= now()]
        if condition["Name"] == "LastModifiedTime":
            since = datetime.fromisoformat(condition["Value"])
            jobs = [job for job in jobs if job["LastModifiedTime"] >= since]
        else:
            jobs = [job for job in jobs if job[condition["Name"]] == condition["Value"]]
        jobs.sort(key=lambda job: job["LastModifiedTime"])
        return paged("Results", [{"TrainingJob": job} for job in jobs], request, most=100)

    def list_training_jobs(self, request: Json) -> Json:
        jobs = [_as_of_now(job) for job in self.jobs.values() if job["CreationTime"] <= now()]
        jobs.sort(key=lambda job: job["CreationTime"], reverse=request["SortOrder"] == "Descending")
        return paged("TrainingJobSummaries", jobs, request, most=100)

    def describe_training_job(self, request: Json) -> Json:
        return {key: value for key, value in _as_of_now(self._job(request)).items() if key != "Tags"}

    def stop_training_job(self, request: Json) -> Json:
        job = self._job(request)
        billed = int((now() - job["TrainingStartTime"]).total_seconds())
        job.update(
            TrainingJobStatus="Stopped", TrainingEndTime=now(), LastModifiedTime=now(), BillableTimeInSeconds=billed
        )
        return {}

    def _job(self, request: Json) -> Json:
        return find(self.jobs, request["TrainingJobName"])


def _as_of_now(job: Json) -> Json:
    if job["LastModifiedTime"] <= now():
        return job
    ended = ("TrainingEndTime", "BillableTimeInSeconds", "FailureReason")
    running = {"TrainingJobStatus": "InProgress", "LastModifiedTime": job["CreationTime"]}
    return {key: value for key, value in job.items() if key not in ended} | running
