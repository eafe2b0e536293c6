"""The rights that notebook instances and Studio apps need."""

from gpu_warden.aws.access import KEEP_UPTIMES, Access, Never, Rights, allow, arn, describe, tagged
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import Role

from .rules import STOPPABLE_APPS

_NOTEBOOKS = arn("sagemaker", "notebook-instance/*")
# An app opts in by its space's tags, which IAM does not see. Its ARN may or may not be lower-cased.
_APPS = [arn("sagemaker", f"app/*/*/{spelt}/*") for kind in STOPPABLE_APPS for spelt in (kind, kind.lower())]
_READ = [
    describe("sagemaker", "NotebookInstance App Space Domain UserProfile"),
    allow("sagemaker", "ListNotebookInstances ListApps ListTags"),
]
_STOP: Rights = [
    allow("sagemaker", "StopNotebookInstance", _NOTEBOOKS, to="stop a dev notebook", **tagged(Role.DEV)),
    Never("stop an untagged notebook", "sagemaker:StopNotebookInstance", _NOTEBOOKS),
    allow("sagemaker", "DeleteApp", *_APPS),
]


def access(settings: Settings) -> Access:
    for_slash_commands = _READ if settings.slack.app else []
    return Access({"endpoints": [*_READ, *_STOP, KEEP_UPTIMES], "digest": _READ, "react": for_slash_commands})
