"""On the nodes' PYTHONPATH, makes one call fail when a test leaves a file that asks for it."""

import os
import sys
import time
from pathlib import Path


def on_request(owner, method, request, error):
    """With no `error`, the call is only slow. It waits while there is a file `request`.held."""
    flag, real = Path(os.environ["BEAMPLAN_TEST_FAULTS"], request), getattr(owner, method)

    def maybe_fail(*args, **kwargs):
        while flag.with_suffix(".held").exists():
            time.sleep(0.05)
        if flag.exists():
            flag.unlink()
            if error:
                raise error
            time.sleep(1.0)
        return real(*args, **kwargs)

    setattr(owner, method, maybe_fail)


if "beamplan_ros.control.worker" in sys.orig_argv:
    from beamplan_ros.search.search import Search

    on_request(Search, "plan", "gpu", RuntimeError("CUDA error: an illegal memory access"))
    on_request(Search, "__init__", "memory", RuntimeError("CUDA out of memory"))
    on_request(Search, "__init__", "slow", None)
elif any(it.endswith(("planner", "planner_node")) for it in sys.orig_argv):
    from beamplan_ros.control.observation_buffer import ObservationBuffer

    on_request(ObservationBuffer, "tick", "bug", ZeroDivisionError("a bug in the node"))
