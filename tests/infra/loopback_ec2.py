"""One GPU host over EC2's wire protocol, for a program that runs in another process. ministack's EC2 has no GPUs.

The JSON services that ministack lacks are answered with empty lists.
"""

import json
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl

from gpu_warden.core.units import DAY, iso

EMPTY = {key: [] for key in ("PriceList", "Endpoints", "ScalableTargets", "ScalingPolicies", "ScheduledActions")}
G5 = """<instanceTypeSet><item><instanceType>g5.xlarge</instanceType><vCpuInfo><defaultVCpus>4</defaultVCpus></vCpuInfo>
<processorInfo><supportedArchitectures><item>x86_64</item></supportedArchitectures></processorInfo>
<gpuInfo><gpus><item><manufacturer>NVIDIA</manufacturer><count>1</count></item></gpus></gpuInfo>
<instanceStorageSupported>true</instanceStorageSupported>
</item></instanceTypeSet>"""


class LoopbackEc2(ThreadingHTTPServer):
    HOST = "i-0123456789abcdef0"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.state, self.launched = f"http://127.0.0.1:{self.server_port}", "running", datetime.now(UTC) - DAY
        self.reason = ""
        self.on_start = lambda: None
        self.is_connected = lambda: False  # to Session Manager
        Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def stop(self, at):
        self.state = "stopped"
        self.reason = f"User initiated ({at:%Y-%m-%d %H:%M:%S} GMT)"

    def start(self):
        self.state = "running"
        self.launched = datetime.now(UTC)
        self.on_start()

    def answer(self, form):
        if form["Action"] == "StartInstances":
            self.start()
            return ""
        if form["Action"] == "StopInstances":
            assert form["InstanceId.1"] == self.HOST
            before, self.state = self.state, "stopped"
            return f"<instancesSet><item><previousState><name>{before}</name></previousState></item></instancesSet>"
        return {
            "DescribeInstances": f"""<reservationSet><item><instancesSet><item><instanceId>{self.HOST}</instanceId>
                <instanceType>g5.xlarge</instanceType><instanceState><name>{self.state}</name></instanceState>
                <launchTime>{iso(self.launched)}</launchTime><reason>{self.reason}</reason>
                <privateIpAddress>127.0.0.1</privateIpAddress>
                <tagSet><item><key>gpu-warden</key><value>dev</value></item>
                <item><key>Name</key><value>my box</value></item></tagSet>
                </item></instancesSet></item></reservationSet>""",
            "DescribeInstanceTypes": G5,
            "DescribeInstanceAttribute": "<disableApiStop><value>false</value></disableApiStop>",
            "DescribeSnapshots": "<snapshotSet/>",
        }[form["Action"]]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.headers["X-Amz-Target"] == "AmazonSSM.GetConnectionStatus":
            body = json.dumps({"Status": "connected" if self.server.is_connected() else "notconnected"})
        elif self.headers["X-Amz-Target"]:
            body = json.dumps(EMPTY)
        else:
            body = f"<Response>{self.server.answer(form)}</Response>"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
