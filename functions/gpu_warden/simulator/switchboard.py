"""Routes boto3's calls to the stand-ins, after botocore has validated them, and lets a test interfere with any."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple
from unittest.mock import patch

import botocore.handlers
from botocore import xform_name
from botocore.client import BaseClient
from botocore.validate import validate_parameters

from .services.base import Json, Refused

_READS = ("Describe", "Get", "List", "Query", "Search", "Simulate")


class Call(NamedTuple):
    caller: str  # the role that was assumed for it, or else the handler that is running, if one is
    service: str
    operation: str
    request: Json

    @property
    def writes(self) -> bool:
        return not self.operation.startswith(_READS) and not self.request.get("DryRun")


class Crash(BaseException):
    """The function died. Nothing in it can catch this."""


class Switchboard:
    def __init__(self, stand_ins: dict[str, Any]) -> None:
        self.stand_ins = stand_ins
        self._callers: dict[threading.Thread, str] = {}
        # In an organisation: which account's switchboard answers a call with this access key and region.
        self.route: Callable[[str, str], Switchboard] = lambda access_key, region: self
        self.counts: Counter[tuple[str, str, str]] = Counter()  # by caller, service and operation
        self.writes: list[Call] = []
        self.before: list[Callable[[Call], None]] = []  # each may raise `Refused`, or change the account
        self.crash_after_writes: int | None = None
        self.seconds = 0.0  # spent in stand-ins

    @property
    def caller(self) -> str:
        """A thread that runs no handler of its own works for the main thread's."""
        return self._callers.get(threading.current_thread()) or self._callers.get(threading.main_thread(), "")

    @caller.setter
    def caller(self, handler: str) -> None:
        self._callers[threading.current_thread()] = handler

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Clients that are made meanwhile send their calls here, and can never reach AWS, not even afterwards."""
        hook = ("creating-client-class", _simulate)
        with (
            patch.object(botocore.handlers, "BUILTIN_HANDLERS", [*botocore.handlers.BUILTIN_HANDLERS, hook]),
            patch.object(_SimulatedClient, "switchboard", self),
        ):
            yield

    def refuse(self, operation: str, code: str, naming: str = "", status: int = 400) -> None:
        """Refuse that operation from now on, or only its calls that name something."""

        def check(call: Call) -> None:
            if call.operation == operation and naming in repr(call.request):
                raise Refused(code, status=status)

        self.before.append(check)

    def count(self, operation: str) -> int:
        return sum(count for (_, _, name), count in self.counts.items() if name == operation)

    def connect(self, service: str, operation: str, request: Json) -> Json:
        """Passes a call on to a stand-in that is not called through boto3."""
        call = Call(caller=self.caller, service=service, operation=operation, request=request)
        for interfere in list(self.before):
            interfere(call)
        answer: Json = getattr(self.stand_ins[service], xform_name(operation))(request)
        self._note_write(call)
        return answer

    def answer(self, client: Any, call: Call) -> Json:
        shape = client.meta.service_model.operation_model(call.operation).input_shape
        if shape and not self._is_for_moto(call):  # those are validated on their way
            validate_parameters(call.request, shape)
        try:
            answer = self._from_stand_in(call)
        except Refused as refusal:
            error = {"Error": {"Code": refusal.code, "Message": refusal.message}}
            response = error | {"ResponseMetadata": {"HTTPStatusCode": refusal.status}}
            raise client.exceptions.from_code(refusal.code)(response, call.operation) from None
        if answer is None:
            answer = BaseClient._make_api_call(client, call.operation, call.request)  # type: ignore[attr-defined]
        self._note_write(call)
        return answer

    def _from_stand_in(self, call: Call) -> Json | None:
        """Returns None if the call is moto's."""
        began = time.perf_counter()
        self.counts[call[:3]] += 1
        try:
            for interfere in list(self.before):
                interfere(call)
            if self._is_for_moto(call):
                return None
            request = deepcopy(call.request) if call.writes else call.request
            body: Json = getattr(self.stand_ins[call.service], xform_name(call.operation))(request)
            return {"ResponseMetadata": {"HTTPStatusCode": 200}} | body
        finally:
            self.seconds += time.perf_counter() - began

    def _is_for_moto(self, call: Call) -> bool:
        stand_in = self.stand_ins.get(call.service)
        is_partial = getattr(stand_in, "leaves_the_rest_to_moto", False)
        return stand_in is None or (is_partial and not hasattr(stand_in, xform_name(call.operation)))

    def _note_write(self, call: Call) -> None:
        if call.writes:
            self.writes.append(call)
            self.count_write()

    def count_write(self) -> None:
        """Counts down to a planned crash. Writes that go to a real server call it too."""
        if self.crash_after_writes is not None:
            self.crash_after_writes -= 1
            if self.crash_after_writes <= 0:
                self.crash_after_writes = None
                raise Crash


class _SimulatedClient:
    """It skips building and signing the request, which would take most of a simulation's time."""

    switchboard: ClassVar[Switchboard | None] = None

    def _make_api_call(self: Any, operation: str, request: Json) -> Json:
        if not self.switchboard:
            raise RuntimeError(f"{operation} was called after the simulated account was closed.")
        access_key = getattr(self._request_signer._credentials, "access_key", "")
        board: Switchboard = self.switchboard.route(access_key, self.meta.region_name)
        caller = access_key if ":role/" in access_key else board.caller
        return board.answer(self, Call(caller, self.meta.service_model.service_name, operation, dict(request)))


def _simulate(base_classes: list[type], **_: Any) -> None:
    base_classes.insert(0, _SimulatedClient)
