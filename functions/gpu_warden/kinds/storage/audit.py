"""Storage in the audit. Each sort is read beside the others, and a failure costs only its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gpu_warden.aws.clients import flags_for
from gpu_warden.core.money.audit import Audit
from gpu_warden.engine.capabilities.survey import AuditPart, Survey
from gpu_warden.engine.fan_out import side_by_side

from .ebs import read_backups, read_volumes
from .fsx import read_file_systems
from .rules.shared import Context, Judged
from .s3 import read_buckets
from .studio import read_spaces

Read = Callable[[Survey, Context], Judged]


class StorageAudit(AuditPart):
    what = "storage"

    def amend(self, audit: Audit) -> Audit:
        """The part for hosts comes earlier, and has priced the disks of those that have long been stopped."""
        survey = self.survey
        parts = self._read_all(
            {
                "volumes": partial(read_volumes, priced_hosts={disks.resource.id for disks in audit.disks}),
                "old snapshots and images": read_backups,
                "Lustre file systems": read_file_systems,
                "Studio spaces": read_spaces,
                "the sizes of buckets": read_buckets,
            }
        )
        return replace(
            audit,
            storage=[replace(line, resource=survey.located(line.resource)) for part in parts for line in part.lines],
            unseen_storage=[survey.about(sentence) for part in parts for sentence in part.unseen],
        )

    def _read_all(self, readers: dict[str, Read]) -> list[Judged]:
        survey = self.survey
        context = Context(survey.end, survey.account.prices.monthly, flags_for(survey.account.clients))
        earlier = len(survey.gaps)
        answers = side_by_side(
            list(readers), lambda what: survey.attempt(what, partial(readers[what], survey, context))
        )
        survey.gaps[earlier:] = sorted(survey.gaps[earlier:])  # whichever thread was first
        for answer in answers:
            if isinstance(answer, BaseException):  # every other call would fail too
                raise answer
        return [answer for answer in answers if isinstance(answer, Judged)]


AUDITS = (StorageAudit,)
