"""The node's handle on the search's process: it never waits for it, and restarts it."""

import os
import socket
import struct
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from beamplan_ros.control.model_file import ModelFile
from beamplan_ros.control.worker import protocol
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.settings import SearchSettings

WARMING_UP = "the search is warming up"
RESTART_PAUSE_S = 1.0  # So that a search that fails at once does not take a whole core.
START_LIMIT_S = 600.0  # A large model on a slow computer may take minutes to warm up.
SEND_LIMIT_US = 25_000  # For each write. A long message to a hung process takes two.
REPORT_INTERVAL_S = 1.0  # As often as /diagnostics shows the model's surprise.
# A search is hung once it has taken this long, plus three times its warm-up.
HUNG_AFTER_S = 2.0


class Order(NamedTuple):
    model: ModelFile
    job: protocol.Job


class Worker:
    """`wake` is called, from another thread, whenever `poll` has something to do."""

    def __init__(self, order: Order, steady_s: Callable[[], float], wake: Callable[[], None]):
        self.order = order  # The one wanted, which may still be in preparation.
        self.problem: str | None = WARMING_UP  # Why it cannot plan.
        self.refusal: str | None = None  # Why `order` cannot be served.
        self.busy = False
        self.wants_details = False
        self.device = self.backend = ""
        self.surprise: float | None = None
        self.restarts = 0
        self.warnings: list[str] = []  # For the owner to log and clear.
        self._steady_s = steady_s
        self._wake = wake
        self._serving: Order | None = None
        self._preparing: Order | None = None
        self._hung_after_s = self._report_due_s = 0.0
        self._restart_s: float | None = None
        self._start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def settled(self) -> bool:
        """The search in control is the one wanted."""
        return self._serving == self.order

    @property
    def is_warming_up(self) -> bool:
        return self.problem == WARMING_UP

    @property
    def serving(self) -> SearchSettings | None:
        """The settings of the search that gets the next situation."""
        return self._serving and self._serving.job.settings

    @property
    def has_newest_model(self) -> bool:
        return self._serving is not None and self._serving.model == self.order.model

    def switch_to(self, order: Order, *, at_once: bool = False) -> None:
        """Prepare another search. The present one keeps control meanwhile, unless `at_once`."""
        self.order = order
        self.refusal = None
        if at_once and self._serving and not self.settled:
            self.problem = WARMING_UP
            self._serving = None
            self._deadline_s = self._steady_s() + START_LIMIT_S

    def submit(self, situation: Situation) -> None:
        now_s = self._steady_s()
        if report := now_s >= self._report_due_s:
            self._report_due_s = now_s + REPORT_INTERVAL_S
        self.busy = True
        self._deadline_s = now_s + self._hung_after_s
        self._send(
            "situation", situation=vars(situation), details=self.wants_details, report=report
        )

    def poll(self) -> protocol.Answer | None:
        """Look after the process, and return the answer to `submit` if it has come."""
        answer = None
        while self._inbox:
            message = self._inbox.popleft()
            if message["kind"] == "answer":
                answer = protocol.Answer(*message["answer"])
                self.busy = False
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
        requests, their_requests = socket.socketpair()
        # A Connection has no time-out of its own, and would wait for ever on a full buffer.
        requests.setsockopt(
            socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, SEND_LIMIT_US)
        )
        self._requests = Connection(requests.detach(), readable=False)
        replies, their_replies = Pipe(duplex=False)
        with their_requests, their_replies:
            # A session of its own, so that Ctrl-C reaches the node alone.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "beamplan_ros.control.worker", str(os.getpid())],
                stdin=their_requests.fileno(),
                stdout=their_replies.fileno(),
                start_new_session=True,
            )
        self._inbox = deque()
        self._restart_s = None
        self._deadline_s = self._steady_s() + START_LIMIT_S
        threading.Thread(
            target=self._listen, args=(self._process, replies, self._inbox), daemon=True
        ).start()
        self._prepare()

    def _listen(
        self, process: "subprocess.Popen[bytes]", replies: Connection, inbox: deque[dict[str, Any]]
    ) -> None:
        def deliver(message: dict[str, Any]) -> None:
            inbox.append(message)
            if inbox is self._inbox:
                self._wake()

        with replies, suppress(EOFError, OSError):  # The latter if it died in mid-message.
            while True:
                deliver(protocol.decode(replies.recv_bytes()))
        deliver({"kind": "failed", "reason": f"its process ended with code {process.wait()}"})

    def _note(self, message: dict[str, Any]) -> None:
        kind = message["kind"]
        if kind == "report":
            self.surprise = message["surprise"]
        elif kind == "ready":
            prepared = self._preparing
            self._preparing = None
            if prepared == self.order:  # Or else it has been replaced meanwhile, and never plans.
                self._serving = prepared
                self.problem = None
                self._hung_after_s = HUNG_AFTER_S + 3 * message["warm_up_s"]
                self.device = message["device"]
                self.backend = message["backend"]
                self.warnings += message["warnings"]
                self._send("adopt")
        elif kind == "refused" and self._serving is not None:
            self.refusal = message["reason"] if self._preparing == self.order else None
            self._preparing = None
        else:
            self._fail(message["reason"])

    def _prepare(self) -> None:
        self._preparing = self.order
        self.refusal = None
        model, job = self.order
        self._send("job", job=asdict(job), path=model.path, name=model.name, digest=model.digest)

    def _send(self, kind: str, **content: Any) -> None:
        try:
            self._requests.send_bytes(protocol.encode(kind, **content))
        except OSError:
            self._fail("its process stopped reading")

    def _fail(self, reason: str) -> None:
        self.close()
        if not self.settled:
            self.refusal = reason
        self.problem = f"the search failed and is restarting: {reason}"
        self._serving = self._preparing = None
        self.busy = False
        self._restart_s = self._steady_s() + RESTART_PAUSE_S
