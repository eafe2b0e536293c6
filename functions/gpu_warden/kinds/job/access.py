"""The rights and triggers that jobs need."""

from gpu_warden.aws.access import Access, EventRule, Never, Rights, allow, arn, describe, tagged
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import Role

_JOBS = arn("sagemaker", "training-job/*")
_READ_TRAINING = [allow("sagemaker", "Search", to="find jobs"), allow("sagemaker", "DescribeTrainingJob ListTags")]
_WATCH: Rights = [
    allow("batch", "DescribeJobQueues DescribeComputeEnvironments DescribeJobs ListJobs", to="find jobs"),
    allow("cloudwatch", "GetMetricData ListMetrics"),
    describe("ec2", "Instances"),
    allow("sagemaker", "StopTrainingJob", _JOBS, to="stop a tagged training job", **tagged(Role.TRAINING)),
    Never("stop an untagged training job", "sagemaker:StopTrainingJob", _JOBS),
]
_TRAINING_ENDS = {"TrainingJobStatus": ["Completed", "Failed", "Stopped"]}
# GPUs that are asked for in any other way are found by the schedule.
_BATCH_ENDS = {"status": ["SUCCEEDED", "FAILED"], "container": {"resourceRequirements": {"type": ["GPU"]}}}


def access(settings: Settings) -> Access:
    return Access(
        rights={
            "jobs": [*_READ_TRAINING, *_WATCH],
            "digest": [*_READ_TRAINING, allow("sagemaker", "ListProcessingJobs DescribeProcessingJob")],
            "react": _READ_TRAINING if settings.slack.app else [],
        },
        every_minutes={"jobs": 10},
        events={
            "TrainingJobs": EventRule("jobs", "aws.sagemaker", ["SageMaker Training Job State Change"], _TRAINING_ENDS),
            "BatchJobs": EventRule("jobs", "aws.batch", ["Batch Job State Change"], _BATCH_ENDS),
        },
    )
