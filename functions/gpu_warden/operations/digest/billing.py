"""The digest's lines from Cost Explorer."""

from collections.abc import Iterable, Iterator

from gpu_warden.aws.costs import CostExplorer
from gpu_warden.clock import now
from gpu_warden.core.money.commitments import Bills
from gpu_warden.core.tags import Tags
from gpu_warden.core.units import DAY, dollars
from gpu_warden.engine.capabilities.reporter import Line
from gpu_warden.engine.deployment import Deployment
from gpu_warden.operations.shared.bills import active_commitments

from .model import TRAILING_DAYS, Spend, spend_up_to

MOST_SPELLINGS = 4  # each costs a question
WORTH_SAYING = 1  # dollars a week
ENDS_SOON = 30 * DAY


def read_spend(deployment: Deployment, tags_in_use: Iterable[Tags]) -> Spend:
    key = deployment.settings.digest.by
    today = now().date()
    others = {name for tags in tags_in_use for name in tags if name.lower() == key.lower() and name != key}
    daily = CostExplorer(deployment.clients, deployment.account_id).daily_spend(
        start=today - (TRAILING_DAYS + 1) * DAY, end=today, spellings=[key, *sorted(others)][:MOST_SPELLINGS]
    )
    return spend_up_to(daily, today, key)


def spend_lines(spend: Spend, budget: float | None) -> Iterator[Line]:
    against = f", which is {spend.forecast / budget:.0%} of the {dollars(budget)} budget" if budget else ""
    so_far = f"Amortised: {dollars(spend.yesterday)} yesterday and {dollars(spend.month)} this month."
    forecast = f"The forecast is {dollars(spend.forecast)}{against}."
    return (Line(text, weight=spend.month) for text in (so_far, forecast, *spend.flags))


def commitment_lines(deployment: Deployment, bills: Bills) -> Iterator[Line]:
    week = sorted(bills.by_day)[-7:]
    unused = sum(bills.by_day[day].unused for day in week)
    committed = sum(bills.by_day[day].committed for day in week)
    if unused >= WORTH_SAYING:
        text = f"{dollars(unused)} of {dollars(committed)} went unused in the seven days to {week[-1]:%d %b %Y}."
        yield Line(f"{text} That lowers what stops save.", weight=unused)
    for commitment in active_commitments(deployment.clients):
        if commitment.ends - now() <= ENDS_SOON:
            yield Line(f"{commitment.name} ends on {commitment.ends:%d %b %Y}.")
