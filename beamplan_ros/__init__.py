"""Turn a robot's logs into a controller that plans by beam search."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beamplan_ros.control.planner import Planner
    from beamplan_ros.search.beam import beam_search
    from beamplan_ros.search.navigation.scan import Scan
    from beamplan_ros.search.settings import SearchSettings

__all__ = ["Planner", "Scan", "SearchSettings", "beam_search"]

_HOMES = {
    "Planner": "control.planner",
    "Scan": "search.navigation.scan",
    "SearchSettings": "search.settings",
    "beam_search": "search.beam",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that the watchdog and `--help` never load torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
