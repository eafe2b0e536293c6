"""Joining the parts of one region's audit."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, cached_property, partial

from gpu_warden.core.money.audit import Audit, Line, Market
from gpu_warden.core.money.commitments import Bills
from gpu_warden.core.money.usage import Offer, Usage
from gpu_warden.engine.capabilities.survey import Survey
from gpu_warden.kinds import audit_parts
from gpu_warden.operations.shared.bills import fetch_bills

from .model.remedies import line_for, without_covered
from .reservations import read_reservations

READ_ACTIONS = (
    "batch:Describe*",
    "batch:List*",
    "ce:Get*",
    "cloudwatch:GetMetricData",
    "cloudwatch:ListMetrics",
    "ec2:Describe*",
    "pricing:GetProducts",
    "sagemaker:Describe*",
    "sagemaker:List*",
    "sagemaker:Search",
    "tag:GetResources",
)


class Auditor(Survey):
    def everything(self) -> Audit:
        account = self.account
        parts = audit_parts(self)
        readers: dict[str, Callable[[], Iterable[Usage]]] = {
            **{part.what: part.usage for part in parts},
            "Capacity Reservations": lambda: read_reservations(account, self.account_id, self.end),
        }
        lines: list[Line] = []
        for what, read in readers.items():
            lines += self.attempt(what, partial(self._lines, read)) or []
        bills = None
        if account.settings.digest.cost_explorer:
            bills = self.attempt("commitments", lambda: fetch_bills(account.clients, self.account_id))
        audit = Audit(self.end, without_covered(lines, bills), gaps=self.gaps, knows_commitments=bills is not None)
        for part in parts:
            audit = part.amend(audit)
        return audit

    def only(self, read: Callable[[], Iterable[Usage]], bills: Bills | None) -> Audit:
        return Audit(self.end, without_covered(self._lines(read), bills))

    def _lines(self, read: Callable[[], Iterable[Usage]]) -> list[Line]:
        located = (replace(usage, resource=self.located(usage.resource)) for usage in read())
        return [line_for(usage, self._market, self.account.settings, self.end) for usage in located]

    @cached_property
    def _market(self) -> Market:
        prices = self.account.prices

        def offers() -> list[Offer]:
            types = self.attempt("the catalogue of types", self.account.instance_types.nvidia_types) or {}
            return [Offer(name, hardware, usd) for name, hardware in types.items() if (usd := prices.on_demand(name))]

        return Market(cache(offers), prices.spot, prices.reserved)
