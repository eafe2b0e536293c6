"""Run Command for one host, on which the documents' scripts really run. Parameters are left to the emulator."""

import json
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from uuid import uuid4

from tests.loopback_host import HOST


class LoopbackSsm(ThreadingHTTPServer):
    def __init__(self, emulator_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.emulator_port = emulator_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.machine = None
        self._ended = {}
        Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, operation, request):
        match operation:
            case "DescribeInstanceInformation":
                online = {"InstanceId": HOST, "PingStatus": "Online", "PlatformType": "Linux"}
                return {"InstanceInformationList": [online] if self.machine else []}
            case "SendCommand":
                command = str(uuid4())
                self._ended[command] = self._run(request["DocumentName"], request["Parameters"])
                return {"Command": {"CommandId": command}}
            case "ListCommandInvocations":
                return {"CommandInvocations": [self._ended[request["CommandId"]]]}
        return None

    def _run(self, document, parameters):
        self.machine.write("proc/stat", "cpu  100 0 0")
        given = {name: value for name, (value,) in parameters.items()}
        answer = self.machine.run(document.removeprefix("gpu-warden-"), **given)
        status = "Failed" if answer.get("error") else "Success"
        return {"InstanceId": HOST, "Status": status, "CommandPlugins": [{"Output": self.machine.printed}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if answer := self.server.answer(self.headers["X-Amz-Target"].partition(".")[2], json.loads(body)):
            status, body = 200, json.dumps(answer).encode()
        else:
            emulator = HTTPConnection("127.0.0.1", self.server.emulator_port)
            emulator.request("POST", self.path, body, dict(self.headers))
            response = emulator.getresponse()
            status, body = response.status, response.read()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
