"""The nodes' entry points. They import nothing else before they are ready for Ctrl-C."""

import signal
import sys
from importlib import import_module

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def planner() -> int:
    return _run("planner")


def simulator() -> int:
    return _run("simulator")


def watchdog() -> int:
    # Ctrl-Z stops every process of a launch. This one must go on, so that it sends the fallback.
    for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    return _run("watchdog")


def _run(name: str) -> int:
    # Blocked rather than handled: importing ROS's wheels starts Python again, which keeps a mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    make_node = getattr(import_module(f"{__package__}.{name}_node"), f"{name.title()}Node")
    signalled: list[int] = []
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda number, _: signalled.append(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
    run = import_module(f"{__package__}.node_utils").run
    status = 0 if signalled else run(make_node, lambda: bool(signalled))
    # Ctrl-C comes twice, from the terminal and from the launch, and Python's exit drops handlers.
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    return status


if __name__ == "__main__":
    sys.exit({"planner": planner, "simulator": simulator, "watchdog": watchdog}[sys.argv[1]]())
