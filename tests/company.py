"""Three accounts, the first of which is the hub."""

from gpu_warden.simulator.services.base import Refused

SETTINGS = """
slack = { app = true, admins = ["U0000000ADM1"] }
[stack]
hub = "platform"
targets = [
    { name = "platform", account = "111111111111", region = "us-east-1", profile = "platform" },
    { name = "research", account = "222222222222", region = "us-east-1", profile = "lab", monthly_budget = 9000 },
    { name = "product", account = "333333333333", region = "eu-west-1", profile = "product" },
]
"""


def refuse_everything(account):
    def refuse(call):
        raise Refused("AccessDenied", "Not authorized", status=403)

    account.calls.before.append(refuse)
