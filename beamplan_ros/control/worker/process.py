"""The search's own process: situations in on standard input, answers out on standard output.

No plan depends on an earlier one here, so it can be killed at any moment. It ends with its node.
"""

import gc
import os
import sys
import threading
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from beamplan_ros.control.worker import protocol
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.models.model import Model
from beamplan_ros.search.device import use_threads
from beamplan_ros.search.search import Searches


def search_for(job: protocol.Job, model: Model) -> Searches:
    model.info = replace(model.info, state_names=job.names[0], action_names=job.names[1])
    return Searches(model, job.settings, job.device, job.seed, job.limits)


class Server:
    def __init__(self, replies: Connection) -> None:
        self._replies = replies
        self._reply_lock = threading.Lock()
        self._model: tuple[str, Model] | None = None  # The last loaded, and its digest.
        self._prepared: tuple[str, Searches] | None = None
        self._serving: tuple[str, Searches] | None = None

    def serve(self, requests: Connection) -> None:
        while True:
            message = protocol.decode(requests.recv_bytes())
            if message["kind"] == "job":
                # In the background, so that the old search keeps control meanwhile.
                threading.Thread(target=self._prepare, args=(message,), daemon=True).start()
            elif message["kind"] == "adopt":
                self._serving = self._prepared
                self._prepared = None
            else:
                self._plan(message)

    def reply(self, kind: str, **content: Any) -> None:
        with self._reply_lock:
            self._replies.send_bytes(protocol.encode(kind, **content))

    def _prepare(self, message: dict[str, Any]) -> None:
        first = self._model is None
        digest = message["digest"]
        self._prepared = None
        try:
            if self._model is None or self._model[0] != digest:
                self._model = digest, load_model(message["path"])
            began = time.perf_counter()
            search = search_for(protocol.decode_job(message), self._model[1])
        except Exception as error:
            reason = _explain(error).replace(message["path"], message["name"])
            self.reply("refused", reason=reason)
            return
        warm_up_s = time.perf_counter() - began
        if first:
            gc.freeze()  # Or a full collection walks all of torch's objects in mid-plan.
        self._prepared = digest, search
        self.reply(
            "ready",
            warnings=search.warnings,
            device=str(search.first.device),
            backend=search.first.backend.name,
            warm_up_s=warm_up_s,
        )

    def _plan(self, message: dict[str, Any]) -> None:
        assert self._serving is not None
        situation = protocol.decode_situation(message)
        search = self._serving[1].for_situation(situation)
        began = time.perf_counter()
        plan = search.plan(situation)
        plan_ms = (time.perf_counter() - began) * 1e3
        self.reply("answer", answer=protocol.Answer.of(plan, plan_ms, details=message["details"]))
        if message["report"]:  # After the answer, which must not wait for it.
            self.reply("report", surprise=search.surprise(situation))


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def main() -> None:
    # Whatever a library prints must not land among the replies.
    server = Server(Connection(os.dup(1), readable=False))
    os.dup2(2, 1)
    sys.setswitchinterval(1e-4)  # How long a preparing thread can hold up a plan, each time.
    use_threads()
    try:
        server.serve(Connection(0, writable=False))
    except Exception as error:  # After a GPU error only a new process is sound.
        server.reply("failed", reason=_explain(error))
    finally:
        os._exit(0)  # Without waiting for a preparation, or for a reader that has gone.
