"""Starts the search's process, which the kernel kills when its node ends, even if it has hung."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
if os.getppid() == int(sys.argv[1]):  # The node may have ended before that.
    from beamplan_ros.control.worker.process import main

    main()
