"""The real `run` around a trainer that is a generator. Time passes whenever `run` waits, and in each call to S3."""

import threading
from types import SimpleNamespace

import boto3

from gpu_warden.cli.host import run, watching, while_running
from gpu_warden.cli.host.child import Ending


class HostLost(BaseException):
    pass


class World:
    def __init__(self, monkeypatch, chance):
        self.chance, self.now, self.lock = chance, 0.0, threading.RLock()
        self.begin(iter(()), "success")
        world = self

        class Event(threading.Event):
            def wait(self, seconds):
                if world.over.is_set():
                    return super().wait()
                world.wait(seconds)
                return super().wait() if world.over.is_set() else self.is_set()

        def run_child(command, on_start):
            self.is_running, self.next_at = True, self.now
            self.killed_at += self.now
            self.wait(0)
            on_start(0)
            assert self.over.wait(60), "the thread that drives the trainer has died"
            if self.is_lost:
                raise HostLost
            return Ending(status=0 if self.is_done else 1, interrupted=False, cut_short=False)

        def end_thread(beside, begin=while_running.WhileRunning.begin):
            return lambda process: (setattr(self, "beside", beside), begin(beside, process))

        clock = SimpleNamespace(monotonic=lambda: self.now)
        seen = watching.open_for_writing
        monkeypatch.setattr(watching, "open_for_writing", lambda which="": set() if which else seen("self"))
        monkeypatch.setattr(watching, "time", clock)
        monkeypatch.setattr(while_running, "time", clock)
        monkeypatch.setattr(while_running, "Event", Event)
        monkeypatch.setattr(while_running.WhileRunning, "begin", property(end_thread))
        monkeypatch.setattr(run, "run_child", run_child)
        monkeypatch.setattr(run, "session", lambda place: self.session)
        self.session = boto3.Session(region_name="us-east-1")
        self.session.events.register("before-call.s3", self.call)

    def begin(self, steps, fate):
        self.steps, self.fate, self.over = steps, fate, threading.Event()
        self.is_running = self.is_lost = self.is_done = False
        self.killed_at = self.chance.uniform(0, 70) if fate in ("job", "host") else float("inf")
        self.calls_left = self.chance.randint(0, 20) if fate == "last upload" else float("inf")

    def wait(self, seconds):
        with self.lock:
            self.now += seconds
            while self.is_running and not self.over.is_set() and self.next_at <= min(self.now, self.killed_at):
                if (pause := next(self.steps, None)) is None:
                    self.is_done = True
                    self.over.set()
                self.next_at += pause or 0
            if self.is_running and self.now >= self.killed_at and not self.over.is_set():
                self.is_lost = self.fate == "host"
                self.over.set()

    def call(self, **_):
        self.wait(self.chance.choice((0.01, 0.01, 0.3, 2)))
        self.calls_left -= self.is_done
        if self.is_lost or self.calls_left < 0:
            raise ConnectionError
