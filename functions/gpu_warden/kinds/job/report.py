"""The worst of the recurring tasks, for the digest."""

from collections.abc import Callable, Iterator

from gpu_warden.clock import now
from gpu_warden.core.tags import is_silenced
from gpu_warden.core.units import some_of
from gpu_warden.engine.capabilities.reporter import Line, Reporter

from .kind import TaskKind
from .rules.findings import RECENT, findings_of
from .rules.summary import paragraphs


class JobReporter(Reporter):
    name = "jobs"
    heading = "Jobs"

    def digest(self, freed_gpu_hours: Callable[[], float]) -> Iterator[Line]:
        found = [
            (task.resource.label, finding)
            for task in self.deployment.service(TaskKind).histories()
            if not is_silenced(task.resource.tags)
            for finding in findings_of(task, now() - RECENT)
        ]
        for paragraph in paragraphs(found)[:3]:
            (name, worst), *others = paragraph.found
            also = f" The same is true of {some_of([name for name, _ in others])}." if others else ""
            yield Line(f"{name} {worst.headline}. {worst.reason}{also}", weight=paragraph.dollars or 0)


REPORTERS = (JobReporter,)
