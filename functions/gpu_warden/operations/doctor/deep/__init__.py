"""`doctor --deep`: those of docs/unverified.md's assumptions that reads alone can test in a real account."""

from .metrics import check_metrics
from .prices import check_bill, check_prices
from .roles import check_roles
from .search import check_search

DEEP_CHECKS = {
    "IAM roles": check_roles,
    "prices": check_prices,
    "usage types on the bill": check_bill,
    "SageMaker Search": check_search,
    "metrics": check_metrics,
}
