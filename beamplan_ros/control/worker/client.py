"""The node's handle on the search's process: it never waits for it, and restarts it."""

import json
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from beamplan_ros.control.worker import protocol
from beamplan_ros.search.plan import Situation

RESTART_PAUSE_S = 1.0
START_LIMIT_S = 600.0
SEND_LIMIT_S = 0.05
SURPRISE_INTERVAL_S = 1.0
# A search is hung once it has taken this long, plus three times its warm-up.
HUNG_AFTER_S = 2.0


class Worker:
    """`wake` is called, from another thread, whenever `poll` has something to do."""

    def __init__(self, job: protocol.Job, steady_s: Callable[[], float], wake: Callable[[], None]):
        self.job = job  # The one wanted, which may still be in preparation.
        self.problem: str | None = "the search is warming up"  # Why it cannot plan.
        self.refusal: str | None = None  # Why `job` cannot be served.
        self.busy = False
        self.wants_details = False
        self.device = ""
        self.surprise: float | None = None
        self.restarts = 0
        self.warnings: list[str] = []  # For the owner to log and clear.
        self._steady_s, self._wake = steady_s, wake
        self._serving: protocol.Job | None = None
        self._preparing: protocol.Job | None = None
        self._hung_after_s = self._surprise_due_s = 0.0
        self._restart_s: float | None = None
        self._start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def settled(self) -> bool:
        """The search in control is the one wanted."""
        return self._serving == self.job

    @property
    def needs_goal(self) -> bool:
        """Some search that may get the next situation, old or new, cannot plan without a goal."""
        jobs = (self._serving, self._preparing, self.job)
        return any(job and job.settings.objective == "goal" for job in jobs)

    def can_switch_to(self, job: protocol.Job) -> bool:
        return replace(job, settings=self.job.settings) == self.job

    def switch_to(self, job: protocol.Job) -> None:
        """Have other settings prepared; the present ones keep control until they are ready."""
        self.job, self.refusal = job, None

    def submit(self, situation: Situation) -> None:
        now_s = self._steady_s()
        surprise = now_s >= self._surprise_due_s
        if surprise:
            self._surprise_due_s = now_s + SURPRISE_INTERVAL_S
        self.busy, self._deadline_s = True, now_s + self._hung_after_s
        self._send(
            protocol.encode_situation(situation, details=self.wants_details, surprise=surprise)
        )

    def poll(self) -> protocol.Answer | None:
        """Look after the process, and return the answer to `submit` if it has come."""
        answer = None
        while self._inbox:
            message = self._inbox.popleft()
            if message["kind"] == "answer":
                answer, self.busy = protocol.decode_answer(message), False
            else:
                self._note(message)
        if self._restart_s is not None:
            if self._steady_s() >= self._restart_s:
                self.restarts += 1
                self._start()
        elif (self.busy or self._serving is None) and self._steady_s() > self._deadline_s:
            self._fail("it hung")
        elif not (self.settled or self._preparing or self.refusal):
            self._prepare()
        return answer

    def close(self) -> None:
        self._inbox: deque[dict[str, Any]] = deque()  # Its last words no longer count.
        self._process.kill()
        self._requests.close()

    def _start(self) -> None:
        self._requests, their_end = socket.socketpair()
        self._requests.settimeout(SEND_LIMIT_S)
        with their_end:
            # A session of its own, so that Ctrl-C reaches the node alone.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "beamplan_ros.control.worker.process"],
                stdin=their_end.fileno(),
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        self._inbox = deque()
        self._restart_s, self._deadline_s = None, self._steady_s() + START_LIMIT_S
        threading.Thread(
            target=self._listen, args=(self._process, self._inbox), daemon=True
        ).start()
        self._prepare()

    def _listen(self, process: "subprocess.Popen[bytes]", inbox: deque[dict[str, Any]]) -> None:
        def deliver(message: dict[str, Any]) -> None:
            inbox.append(message)
            if inbox is self._inbox:
                self._wake()

        with process:
            for line in process.stdout or ():
                if line.endswith(b"\n"):  # A process can die in mid-line.
                    deliver(json.loads(line))
        deliver({"kind": "failed", "reason": f"its process ended with code {process.returncode}"})

    def _note(self, message: dict[str, Any]) -> None:
        kind = message["kind"]
        if kind == "surprise":
            self.surprise = message["nats"]
        elif kind == "ready":
            self._serving, self._preparing, self.problem = self._preparing, None, None
            self._hung_after_s = HUNG_AFTER_S + 3 * message["warm_up_s"]
            self._deadline_s += self._hung_after_s  # The plan under way may be the new search's.
            self.device = message["device"]
            self.warnings += message["warnings"]
        elif kind == "refused" and self._serving is not None:
            self.refusal = message["reason"] if self._preparing == self.job else None
            self._preparing = None
        else:
            self._fail(message["reason"])

    def _prepare(self) -> None:
        self._preparing, self.refusal = self.job, None
        self._send(protocol.encode_job(self.job))

    def _send(self, line: bytes) -> None:
        try:
            self._requests.sendall(line)
        except OSError:
            self._fail("its process stopped reading")

    def _fail(self, reason: str) -> None:
        self.close()
        if not self.settled:
            self.refusal = reason
        self.problem = f"the search failed and is restarting: {reason}"
        self._serving = self._preparing = None
        self.busy, self._restart_s = False, self._steady_s() + RESTART_PAUSE_S
