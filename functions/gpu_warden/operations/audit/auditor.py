"""Joining the parts of one region's audit."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gpu_warden.aws.commitments import read_commitments
from gpu_warden.clock import now
from gpu_warden.core.money.audit import Audit, Line, without_replaced
from gpu_warden.core.money.commitments.bills import Bills
from gpu_warden.core.money.usage import WEEK, Usage
from gpu_warden.engine.capabilities.survey import Survey
from gpu_warden.kinds import audit_parts
from gpu_warden.operations.shared.bills import fetch_bills

from .model.causes import without_empty_advice
from .model.covered import after_commitments

if TYPE_CHECKING:
    from .adviser import Adviser

READ_ACTIONS = (
    "batch:Describe*",
    "batch:List*",
    "ce:Get*",
    "cloudwatch:GetMetricData",
    "cloudwatch:ListMetrics",
    "ec2:Describe*",
    "fsx:DescribeDataRepositoryAssociations",
    "fsx:DescribeFileSystems",
    "pricing:GetProducts",
    "s3:GetLifecycleConfiguration",
    "sagemaker:Describe*",
    "sagemaker:List*",
    "sagemaker:Search",
    "savingsplans:Describe*",
    "tag:GetResources",
)


class Auditor(Survey):
    def everything(self) -> Audit:
        account = self.account
        parts = audit_parts(self)
        lines = [line for part in parts for line in self.attempt(part.what, partial(self._lines, part.usage)) or []]
        bills = None
        if account.settings.digest.cost_explorer:
            bills = self.attempt("commitments", lambda: fetch_bills(account.clients, self.account_id))
        audit = replace(self._after_commitments(without_replaced(lines), bills), gaps=self.gaps)
        for part in parts:
            audit = part.amend(audit)
        return audit

    def only(self, read: Callable[[], Iterable[Usage]], bills: Bills | None) -> Audit:
        return self._after_commitments(self._lines(read), bills)

    def _after_commitments(self, lines: list[Line], bills: Bills | None) -> Audit:
        commitments = replace(read_commitments(self.account, since=now()), bills=bills or Bills())
        commitments = commitments.as_at(now(), since=self.end - WEEK)
        return Audit(
            self.end,
            [without_empty_advice(line) for line in after_commitments(lines, commitments)],
            knows_commitments=not commitments.unread,
            commitment_notes=[commitments.in_words()],
        )

    def _lines(self, read: Callable[[], Iterable[Usage]]) -> list[Line]:
        return self._adviser.lines(replace(usage, resource=self.located(usage.resource)) for usage in read())

    @cached_property
    def _adviser(self) -> "Adviser":
        from .adviser import Adviser  # every command loads this module, and few need the host rules

        return Adviser(self)
