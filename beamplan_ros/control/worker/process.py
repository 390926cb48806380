"""The search's own process: situations in on standard input, answers out on standard output.

It keeps no history, so it can be killed at any moment. It ends when its input does.
"""

import gc
import json
import os
import sys
import threading
import time
from typing import Any, BinaryIO

import torch

from beamplan_ros.control.worker import protocol
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search.search import Search


class Server:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._reply_lock = threading.Lock()
        self._model: Any = None
        self._search: Search | None = None

    def serve(self, requests: BinaryIO) -> None:
        for line in requests:
            message = json.loads(line)
            if message["kind"] == "job":
                # In the background, so that the old search keeps control meanwhile.
                job = protocol.decode_job(message)
                threading.Thread(target=self._prepare, args=(job,), daemon=True).start()
            else:
                self._plan(message)

    def reply(self, line: bytes) -> None:
        with self._reply_lock:
            self._replies.write(line)
            self._replies.flush()

    def _prepare(self, job: protocol.Job) -> None:
        first = self._model is None
        try:
            if first:
                self._model = load_model(job.model)
            began = time.perf_counter()
            search = job.search(self._model)
        except Exception as error:
            self.reply(protocol.encode("refused", reason=_explain(error)))
            return
        warm_up_s = time.perf_counter() - began
        if first:
            gc.freeze()  # Or a full collection walks all of torch's objects in mid-plan.
        self._search = search
        self.reply(
            protocol.encode(
                "ready", device=str(search.device), warnings=search.warnings, warm_up_s=warm_up_s
            )
        )

    def _plan(self, message: dict[str, Any]) -> None:
        search, situation = self._search, protocol.decode_situation(message)
        assert search is not None
        began = time.perf_counter()
        plan = search.plan(situation)
        plan_ms = (time.perf_counter() - began) * 1e3
        self.reply(protocol.encode_answer(plan, plan_ms, details=message["details"]))
        if message["surprise"]:  # After the answer, which must not wait for it.
            self.reply(protocol.encode("surprise", nats=search.surprise(situation)))


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def main() -> None:
    # Whatever a library prints must not land among the replies.
    server = Server(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    # One core stays free for the node: threads that share theirs are slower than fewer threads.
    torch.set_num_threads(max(1, min(torch.get_num_threads(), len(os.sched_getaffinity(0)) - 1)))
    sys.setswitchinterval(1e-4)  # How long a preparing thread can hold up a plan, each time.
    try:
        server.serve(sys.stdin.buffer)
    except Exception as error:  # After a GPU error only a new process is sound.
        server.reply(protocol.encode("failed", reason=_explain(error)))
    finally:
        os._exit(0)  # Without waiting for a preparation, or for a reader that has gone.


if __name__ == "__main__":
    main()
