"""The planner at 20 Hz as Nav2's controller, under long paths and a large costmap.

    python benchmarks/nav2.py [--seconds 120]

It needs the messages that `make test` generates. A 200 by 200 costmap comes at 5 Hz and a new path
every second: of 1,000 poses at first, and then of 200. It passes if no tick is missed, and goals of
200 poses are acknowledged within 20 ms at the median. That time includes this program's own, to
serialise the goal in Python.

The shipped model is one of 10 Hz, so its base lives twice as fast as the clock.
"""

import argparse
import json
import sys
import time

import numpy as np
from lifecycle_msgs.msg import Transition
from nav2_stack import VALUES, Manager, Robot, Tree, goal_along

from beamplan_ros.ros.client import PlannerClient
from beamplan_ros.ros.local_launch import private_domain, run_nodes

RATE = 20
COSTMAP_RATE = 5
COSTMAP_CELLS = 200
POSE_SPACING_M = 0.025
POST_SPACING_M = 1.5
WARM_UP_S = 5
MOST_ACKNOWLEDGEMENT_MS = 20.0


def drive(node, robot, tree, poses, seconds):
    """Return the figures of so many seconds, along the x axis between two rows of posts."""
    before = dict(node.planner)
    commands = len(robot.commands)
    tree.acknowledged_s.clear()
    began_s = time.monotonic()
    for tick in range(seconds * RATE):
        stamp = node.get_clock().now().to_msg()
        robot.step(stamp)
        if tick % (RATE // COSTMAP_RATE) == 0:
            first = round(robot.position.real / POST_SPACING_M) - 4
            places = (it * POST_SPACING_M + (-1) ** it * 0.5j for it in range(first, first + 9))
            robot.posts = [(place, 0.2) for place in places]
            robot.publish_costmap(stamp, always_whole=True)
        if tick == 0:
            goal = goal_along(np.zeros(poses))
        # A few poses at each tick, or making the path would hold up the robot's own messages.
        for index in range(tick % RATE, poses, RATE):
            goal.path.poses[index].pose.position.x = robot.position.real + index * POSE_SPACING_M
        if tick % RATE == RATE - 1:
            if tree.result:
                raise RuntimeError(f"The goal has ended: {tree.result}")
            # At every phase of the planner's tick in turn.
            node.spin(tick // RATE % 8 / 10 / RATE)
            tree.send(goal)
        node.spin(began_s + (tick + 1) / RATE - time.monotonic())
    median, worst = np.percentile(tree.acknowledged_s, [50, 100]) * 1e3
    return {
        "poses": poses,
        "ticks": node.planner["ticks"] - before.get("ticks", 0),
        "missed_ticks": node.planner["missed_ticks"] - before.get("missed_ticks", 0),
        "commands": len(robot.commands) - commands,
        "acknowledged_ms_p50": round(median, 1),
        "acknowledged_ms_worst": round(worst, 1),
        "plan_ms_p50": node.planner.get("plan_ms_p50"),
        "plan_ms_p99": node.planner.get("plan_ms_p99"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=120, help="For each length of path.")
    seconds = parser.parse_args().seconds
    values = VALUES | {"control_rate": float(RATE), "allow_rate_mismatch": True}
    with private_domain(), PlannerClient() as node, run_nodes(values, "planner", "watchdog"):
        robot = Robot(node, cells=COSTMAP_CELLS)
        tree = Tree(node)
        if not Manager(node).change(Transition.TRANSITION_ACTIVATE):
            raise RuntimeError("The planner was not activated.")
        node.until(tree.client.server_is_ready)
        drive(node, robot, tree, 1000, WARM_UP_S)
        long, short = (drive(node, robot, tree, poses, seconds) for poses in (1000, 200))
    missed = long["missed_ticks"] + short["missed_ticks"]
    passed = bool(missed == 0 and short["acknowledged_ms_p50"] <= MOST_ACKNOWLEDGEMENT_MS)
    print(json.dumps({"runs": [long, short], "passed": passed}, indent=2))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
