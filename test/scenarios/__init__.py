"""What the nodes must do over real DDS. Each runs as plain processes and under launch_testing."""

from scenarios import faults, lifecycle, parameters, tasks
from scenarios.stage import SCENARIOS

__all__ = ["SCENARIOS", "faults", "lifecycle", "parameters", "tasks"]
