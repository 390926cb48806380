"""Goals, paths, obstacles and rewards in, and plans out."""

import json
import math

import pytest
from dds_robot import FALLBACK
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool, Empty, Float64, Float64MultiArray, String
from visualization_msgs.msg import MarkerArray

from beamplan_ros.ros.node_utils import best_effort
from scenarios.stage import scenario

PLACED = {"path_x": "state_0", "path_y": "state_1"}


def pose(x, y, frame="odom"):
    message = PoseStamped()
    message.header.frame_id, message.pose.position.x, message.pose.position.y = frame, x, y
    return message


def hits(obstacles):
    """Leave out the points that mark where unseen space begins, which lie at cells' centres."""
    return {tuple(it) for it in obstacles or () if not all(round(40 * x) % 2 for x in it)}


def floors(robot):
    """Return what gives the newest plan's surroundings."""
    views = robot.listen(String, "beamplan/view")
    return lambda part: json.loads(views[-1].data).get("floor", {}).get(part) if views else None


@scenario(objective="goal", path_x="state_0", path_y="state_1")
def goals_and_rewards_come_in_and_plans_go_out(robot):
    views = robot.listen(String, "beamplan/view")
    paths = robot.listen(Path, "beamplan/plan/path")
    states = robot.listen(Float64MultiArray, "beamplan/state")
    predictions = robot.listen(Float64MultiArray, "beamplan/plan/states")
    robot.create_publisher(String, "reset", 1)
    robot.await_diagnostics("no goal has come")
    robot.await_log("The search is ready")
    assert not robot.commands
    assert robot.change(objective="reward") == ""  # The old search must not be asked meanwhile.
    robot.await_plans()
    assert robot.next_diagnostics()["search_restarts"] == 0
    robot.transition("deactivate")
    assert robot.change(objective="goal") == ""
    robot.await_diagnostics("no goal has come")
    robot.until(lambda: robot.send_goal([0.5, math.nan, math.nan]) or robot.transition("activate"))
    robot.await_plans()
    robot.until(lambda: views and paths and states and predictions)
    view = json.loads(views[-1].data)
    assert (
        list(states[-1].data) == list(predictions[-1].data[:3]) == view["states"][0] == robot.state
    )
    assert view["beam_states"][0] == view["states"] and len(view["actions"]) == 10
    start = paths[-1].poses[0].pose.position
    assert (start.x, start.y, paths[-1].header.frame_id) == (0.1, 0.2, "odom")
    robot.await_log("as std_msgs/msg/String, but the planner uses it as std_msgs/msg/Empty")
    robot.until(lambda: robot.planner.get("surprise_nats", 0) > 0)


@scenario(use_sim_time=True)
def every_reward_between_two_ticks_counts(robot):
    robot.until(lambda: robot.run_clock(1) or robot.commands)
    rewards = robot.publisher(Float64, "reward", best_effort(1))
    robot.run_clock(3)
    for _ in range(200):
        rewards.publish(Float64(data=0.5))
        robot.spin(0.001)
    robot.spin(0.3)
    robot.run_clock(1)
    assert robot.until(lambda: robot.planner.get("last_reward")) == pytest.approx(100)


@scenario(objective="goal", progress_timeout=0.5, **PLACED)
def a_pose_is_a_goal_that_is_reached_or_not_or_cancelled(robot):
    floor, beams = floors(robot), robot.listen(MarkerArray, "beamplan/plan/beams")
    reached, stuck = (robot.listen(Bool, f"beamplan/{it}") for it in ("reached", "stuck"))
    poses, cancel = robot.publisher(PoseStamped, "goal_pose"), robot.publisher(Empty, "cancel")
    poses.publish(pose(0.5, 0.5, "map"))
    robot.await_log("in the frame 'map', and the planner works in 'odom'")
    assert not robot.commands
    poses.publish(pose(0.9, -0.5))
    robot.until(
        lambda: floor("goal") == [[0.9, -0.5]] and beams and reached and stuck and stuck[-1].data
    )
    assert not reached[-1].data and beams[-1].markers[1].points[0].x == 0.1
    robot.await_diagnostics("no progress")
    poses.publish(pose(0.1, 0.2))
    robot.until(lambda: reached[-1].data and not stuck[-1].data)
    cancel.publish(Empty())
    assert robot.await_diagnostics("and stopped")["active"]
    robot.until(lambda: robot.commands[-1] == FALLBACK and not reached[-1].data)
    for _ in range(10):  # Both wait in one round, and each comes twice.
        for first, second in (
            ((cancel, Empty()), (poses, pose(0.9, 0.0)))[::way] for way in (1, -1)
        ):
            for publisher, message in (first, second):
                publisher.publish(message)
            robot.spin(0.15)
            robot.until(lambda: (robot.commands[-1] == FALLBACK) == (publisher is cancel))  # noqa: B023
    poses.publish(pose(0.1, 0.2))
    robot.until(lambda: reached[-1].data)
    poses.publish(pose(2e7, 0.0))
    robot.await_diagnostics("was refused: goal_pose")
    robot.until(lambda: not reached[-1].data)
    robot.stop_publisher.publish(Empty())
    robot.await_diagnostics("Inactive: the objective is 'goal', and no goal has come")


@scenario(
    objective="cost",
    cost="path_remaining(state_0, state_1)",
    constraints=["clearance(state_0, state_1) > 0.001"],
    on_infeasible="least_violation",
    path_heading="state_2",
    scan_mount=[0.5, 0.0, math.pi / 2],
    scan_ignore_radius=0.6,
    map_unknown="free",
    **PLACED,
)
def a_path_a_scan_and_a_map_reach_the_search(robot):
    floor, robot.state = floors(robot), [1.0, 2.0, math.pi / 2]
    paths, scans = robot.publisher(Path, "path"), robot.publisher(LaserScan, "scan", best_effort(1))
    # Its second hit is on the robot's own body.
    scan = LaserScan(ranges=[2.0, 0.5, math.inf], angle_increment=math.pi / 2, range_max=3.0)
    scan.header.frame_id = "laser"
    scanning = robot.create_timer(0.1, lambda: scans.publish(scan))
    paths.publish(Path(poses=[pose(1.0, 2.0), pose(1.0, 2.5)]))
    robot.until(lambda: hits(floor("obstacles")) == {(-1, 2.5)} and floor("path")[-1] == [1, 2.5])
    grids = robot.listen(OccupancyGrid, "beamplan/scene")
    markers = robot.listen(MarkerArray, "beamplan/plan/scene")
    robot.until(lambda: grids and markers)
    corner, (row, column) = grids[-1].info.origin.position, divmod(grids[-1].data.index(100), 400)
    assert (corner.x + 0.05 * column, corner.y + 0.05 * row) == pytest.approx((-1, 2.5), abs=0.06)
    assert [(it.x, it.y) for it in markers[-1].markers[0].points] == [pytest.approx((-1, 2.5))]
    paths.publish(Path(poses=[pose(math.nan, 0.0)]))
    robot.await_log("Point 0 of the path")

    grid = OccupancyGrid(data=[0, 100])
    grid.info.width, grid.info.height, grid.info.resolution = 2, 1, 1.0
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    robot.create_publisher(OccupancyGrid, "map", latched).publish(grid)
    robot.until(lambda: all(it in floor("obstacles") for it in ([-1, 2.5], [1, 0], [2, 1])))
    assert floor("path")[-1] == [1, 2.5]
    scanning.cancel()
    robot.await_diagnostics("the scan is stale")
    assert robot.next_commands(2) == [FALLBACK] * 2


@scenario(
    **PLACED,
    path_heading="state_2",
    constraints=["clearance(state_0, state_1) > 0.01"],
    scan_mount=[0.0, 0.0, 0.0],
    state_timeout=5.0,
    scan_timeout=100.0,
)
def a_scan_is_placed_by_the_pose_that_came_nearest_to_it(robot):
    floor, robot.state = floors(robot), [0.0, 0.0, 0.0]
    scans = robot.publisher(LaserScan, "scan", best_effort(1))
    scan = LaserScan(ranges=[2.0], angle_increment=1.0, range_max=3.0)
    robot.until(lambda: scans.publish(scan) or hits(floor("obstacles")) == {(2, 0)})
    scan.ranges, robot.state = [2.5], None
    robot.spin(1.0)
    scans.publish(scan)
    robot.state = [0.0, 0.0, math.pi / 2]
    robot.until(lambda: (0, 2.5) in hits(floor("obstacles")))
    robot.state = [0.0, 0.0, math.pi]  # A later pose leaves it where it is.
    robot.spin(0.3)
    assert hits(floor("obstacles")) - {(2, 0)} == {(0, 2.5)}  # The first may be remembered.


@scenario(constraints=["clearance(state_0, state_1) > 0.01"], autostart=False)
def a_map_that_was_sent_once_outlasts_a_change_of_parameters_and_a_cleanup(robot):
    grid = OccupancyGrid(data=[0])
    grid.info.width, grid.info.height, grid.info.resolution = 1, 1, 1.0
    robot.publisher(OccupancyGrid, "map").publish(grid)
    floor = floors(robot)
    robot.until(lambda: "plan_ms" in robot.planner)
    assert robot.change(path_x="state_0") == ""
    robot.await_diagnostics("path_x and path_y must name two values")
    assert not robot.transition("activate")
    assert robot.change(path_y="state_1") == ""
    assert robot.transition("cleanup") and robot.transition("configure")
    robot.activate()
    robot.await_plans()
    assert [1, 1] in robot.until(lambda: floor("obstacles"))
