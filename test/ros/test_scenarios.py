"""The scenarios, with the nodes as plain processes."""

import pytest
from scenarios import SCENARIOS

from beamplan_ros.ros.local_launch import run_nodes


@pytest.mark.parametrize("scenario", SCENARIOS, ids=repr)
def test_over_dds(scenario):
    names = ["planner", "watchdog", *(["simulator"] if scenario.simulate else [])]
    with scenario.stage() as (values, robot), run_nodes(values, *names) as nodes:
        try:
            scenario.script(robot)
        finally:
            print(*(node.output for node in nodes.values()), sep="\n")
    exits = {name: node.returncode for name, node in nodes.items()}
    assert exits == {**dict.fromkeys(names, 0), "planner": scenario.planner_exit}
