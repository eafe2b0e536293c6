"""Several simulated accounts with one clock and one Slack: a stack for each target in the settings."""

import os
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, Self

from gpu_warden.aws.parameters import parameters_for
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.store.settings_file import SettingsFile

from .account import TABLE, SimulatedAccount
from .services.base import Json
from .services.directory import Identity, Organizations, Parameters, Secrets
from .switchboard import Switchboard


class SimulatedOrganisation:
    """A context manager. Each target's profile has its account's credentials. The default ones are the first's."""

    def __init__(self, start: datetime, settings: str) -> None:
        self._file = SettingsFile(text=settings, settings=parse_settings(settings), calendars={})
        self._targets = self._file.settings.stack.targets
        self._stack = ExitStack()
        self._one_at_a_time = Lock()  # handlers share this process's environment
        self.organizations = Organizations(list(dict.fromkeys(target.account for target in self._targets)))
        self.accounts = {target.label: self._account(start, target.account, target.region) for target in self._targets}

    def __enter__(self) -> Self:
        first, *others = self.accounts.values()
        first.calls.route = self._route
        self._stack.enter_context(first)
        for account in others:
            account.join(first)
        self.slack = first.slack
        profiles = Path(self._stack.enter_context(TemporaryDirectory())) / "credentials"
        keys = {target.profile: target.account for target in self._targets if target.profile}
        lines = (f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = x\n" for name, key in keys.items())
        profiles.write_text("".join(lines), encoding="utf-8")
        os.environ.update(AWS_SHARED_CREDENTIALS_FILE=str(profiles), AWS_ACCESS_KEY_ID=first.account_id)
        if self._file.settings.stack.hub:
            os.environ["GPU_WARDEN_REACT"] = "hub"
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __getitem__(self, label: str) -> SimulatedAccount:
        return self.accounts[label]

    def run(self, until: int) -> None:
        """All accounts together, a minute at a time."""
        for minute in range(until):
            for account in self.accounts.values():
                account.tick(minute)
        next(iter(self.accounts.values())).wait(until)

    def _account(self, start: datetime, account_id: str, region: str) -> SimulatedAccount:
        account = SimulatedAccount(start, self._file.text, memory_table=True, account_id=account_id, region=region)
        parameters = Parameters(account_id, region, account.run_command)
        parameters.values = parameters_for(TABLE, self._file.for_commands())
        account.calls.stand_ins |= {
            "secretsmanager": Secrets(),
            "ssm": parameters,
            "sts": Identity(account_id),
            "organizations": self.organizations,
        }

        def run_handler(handler: str, event: Json) -> Any:
            with self._one_at_a_time:
                return account.invoke(handler, event)

        account.wakeups.run_handler = run_handler
        return account

    def _route(self, access_key: str, region: str) -> Switchboard:
        """A call to a region that is not simulated, such as that of a global service, goes to the account's first."""
        theirs = [account for account in self.accounts.values() if account.account_id in access_key]
        return next((account for account in theirs if account.region == region), theirs[0]).calls
