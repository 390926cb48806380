"""The node's side of the search's process, against stand-ins that hang or die."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from beamplan_ros.control.worker import protocol
from beamplan_ros.control.worker.client import Order, Worker
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.settings import SearchSettings


@pytest.fixture
def worker_running(monkeypatch):
    """Start a worker whose process runs this code. Return it, and an event that it sets."""
    workers, popen = [], subprocess.Popen

    def start(code):
        command = [sys.executable, "-c", code]
        monkeypatch.setattr(subprocess, "Popen", lambda _, **options: popen(command, **options))
        model = SimpleNamespace(path="model", name="model", digest="")
        job = protocol.Job([["x"], ["u"]], "cpu", 0, None, SearchSettings())
        woken = threading.Event()
        workers.append(Worker(Order(model, job), time.monotonic, woken.set))
        return workers[-1], woken

    yield start
    for worker in workers:
        worker.close()


def test_arrays_arrive_as_writable_doubles_whatever_their_layout():
    sent = [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.zeros((0, 2)), np.array([np.inf])]
    message = protocol.decode(protocol.encode("kind", nested={"arrays": sent}, goal=[None, 1.5]))
    assert message["goal"] == [None, 1.5]
    for ours, theirs in zip(sent, message["nested"]["arrays"], strict=True):
        assert np.array_equal(ours, theirs) and theirs.dtype == float and theirs.flags.writeable


def test_sending_to_a_process_that_does_not_read_fails_instead_of_waiting(worker_running):
    worker, _ = worker_running("import time; time.sleep(20)")
    began = time.monotonic()
    worker.submit(Situation(np.zeros(1_000_000)))
    assert time.monotonic() - began < 5
    assert "stopped reading" in worker.problem and not worker.busy


def test_a_reply_that_is_cut_short_is_not_delivered(worker_running):
    reply = protocol.encode("report", surprise=1.0)
    cut = (len(reply) + 1).to_bytes(4, "big") + reply
    worker, woken = worker_running(f"import os; os.read(0, 1); os.write(1, {cut!r}); os._exit(3)")
    assert woken.wait(20)
    assert worker.poll() is None and worker.surprise is None
    assert "ended with code 3" in worker.problem
