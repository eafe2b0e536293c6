"""Routes boto3's calls to the stand-ins, after botocore has validated them, and lets a test interfere with any."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from botocore import xform_name
from botocore.awsrequest import AWSResponse

from .services.base import Json, Refused

_READS = ("Describe", "Get", "List", "Query", "Search")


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

    def hooks(self) -> list[tuple[str, Callable[..., Any]]]:
        return [("provide-client-params", self._note), ("before-call", self._answer), ("after-call", self._survive)]

    def refuse(self, operation: str, code: str, naming: str = "", status: int = 400) -> None:
        """Refuse that operation from now on, or only its calls that name something."""

        def check(call: Call) -> None:
            if call.operation == operation and naming in repr(call.request):
                raise Refused(code, status=status)

        self.before.append(check)

    def count(self, operation: str) -> int:
        return sum(count for (_, _, name), count in self.counts.items() if name == operation)

    def connect(self, service: str, operation: str, request: Json) -> Json:
        """For a stand-in that is not called through boto3."""
        call = Call(caller=self.caller, service=service, operation=operation, request=request)
        for interfere in list(self.before):
            interfere(call)
        answer: Json = getattr(self.stand_ins[service], xform_name(operation))(request)
        if call.writes:
            self.writes.append(call)
            self._count_write()
        return answer

    def _note(self, params: Json, model: Any, context: Json, **_: Any) -> None:
        context["call"] = Call(
            caller="",
            service=model.service_model.service_name,
            operation=model.name,
            request=dict(params),
        )

    def _answer(self, context: Json, request_signer: Any, **_: Any) -> tuple[AWSResponse, Json] | None:
        access_key = getattr(request_signer._credentials, "access_key", "")
        board = context["board"] = self.route(access_key, context["client_region"])
        caller = access_key if ":role/" in access_key else board.caller
        context["call"] = context["call"]._replace(caller=caller)
        return board._respond(context["call"])

    def _respond(self, call: Call) -> tuple[AWSResponse, Json] | None:
        began = time.perf_counter()
        self.counts[call[:3]] += 1
        try:
            for interfere in list(self.before):
                interfere(call)
            if self._is_for_moto(call):
                return None
            request = deepcopy(call.request) if call.writes else call.request
            status = 200
            body = getattr(self.stand_ins[call.service], xform_name(call.operation))(request)
        except Refused as refusal:
            status = refusal.status
            body = {"Error": {"Code": refusal.code, "Message": refusal.message}}
        finally:
            self.seconds += time.perf_counter() - began
        nothing: Any = {}
        return AWSResponse("", status, nothing, nothing), {"ResponseMetadata": {"HTTPStatusCode": status}} | body

    def _is_for_moto(self, call: Call) -> bool:
        stand_in = self.stand_ins.get(call.service)
        is_partial = getattr(stand_in, "leaves_the_rest_to_moto", False)
        return stand_in is None or (is_partial and not hasattr(stand_in, xform_name(call.operation)))

    def _survive(self, context: Json, http_response: AWSResponse, **_: Any) -> None:
        if context["call"].writes and http_response.status_code < 300:
            context["board"].writes.append(context["call"])
            self._count_write()

    def _count_write(self) -> None:
        if self.crash_after_writes is not None:
            self.crash_after_writes -= 1
            if self.crash_after_writes <= 0:
                self.crash_after_writes = None
                raise Crash
