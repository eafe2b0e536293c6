"""What `jobs` and the HTML audit show, read straight from AWS, without a stack."""

from dataclasses import dataclass
from datetime import datetime

from gpu_warden.engine.run import now
from gpu_warden.kinds.job.batch import BatchJobs
from gpu_warden.kinds.job.pods import Pods
from gpu_warden.kinds.job.rules.facts import Job
from gpu_warden.kinds.job.rules.findings import Problem
from gpu_warden.kinds.job.rules.pods import Workload
from gpu_warden.kinds.job.rules.summary import Summary, summarise
from gpu_warden.kinds.job.rules.tasks import tasks_of
from gpu_warden.kinds.job.training import TrainingJobs

from .audit import Auditor


@dataclass(frozen=True)
class JobReport:
    tasks: list[Summary]
    workloads: list[Workload]

    @property
    def most_expensive_first(self) -> list[Summary]:
        return sorted(self.tasks, key=lambda task: (-(task.dollars or 0), task.resource.id))

    @property
    def findings(self) -> list[tuple[Summary, Problem]]:
        found = [(task, problem) for task in self.most_expensive_first for problem in task.problems]
        return sorted(found, key=lambda pair: -(pair[1].dollars or 0))


def report_jobs(auditor: Auditor, since: datetime) -> JobReport:
    account, attempt, end = auditor.account, auditor.attempt, now()

    def read_training() -> list[Job]:
        changed = [job for _, job in account.service(TrainingJobs).changed_since(since, end) if job]
        return account.service(TrainingJobs).with_utilisation(changed + account.service(TrainingJobs).running(end))

    training = attempt("training jobs", read_training)
    batch = attempt("Batch jobs", lambda: account.service(BatchJobs).changed_since(since, since).jobs)
    pods = attempt("pods", lambda: account.service(Pods).workloads(since, end, account.settings.idle.gpu_percent))
    tasks = tasks_of((training or []) + (batch or []), account.settings.jobs.task_tags)
    return JobReport(
        [summarise(task, since) for task in tasks.values()], sorted(pods or [], key=lambda one: -one.gpu_hours)
    )
