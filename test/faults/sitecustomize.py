"""On the nodes' PYTHONPATH, makes one call fail when a test leaves a file that asks for it."""

import os
import sys
from pathlib import Path


def fail_on_request(owner, method, request, error):
    flag, real = Path(os.environ["BEAMPLAN_TEST_FAULTS"], request), getattr(owner, method)

    def maybe_fail(*args, **kwargs):
        if flag.exists():
            flag.unlink()
            raise error
        return real(*args, **kwargs)

    setattr(owner, method, maybe_fail)


if "control.worker" in " ".join(sys.orig_argv):
    from beamplan_ros.search.search import Search

    fail_on_request(Search, "plan", "gpu", RuntimeError("CUDA error: an illegal memory access"))
    fail_on_request(Search, "__init__", "memory", RuntimeError("CUDA out of memory"))
elif "planner_node" in " ".join(sys.orig_argv):
    from beamplan_ros.control.observation_buffer import ObservationBuffer

    fail_on_request(ObservationBuffer, "tick", "bug", ZeroDivisionError("a bug in the node"))
