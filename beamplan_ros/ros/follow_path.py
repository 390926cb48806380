"""What the planner is to Nav2's behaviour tree: a FollowPath server that heeds `speed_limit`.

The action has a thread of its own, since the node's executor serves none.
"""

import math
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future

from beamplan_ros.control.limits import SpeedLimit
from beamplan_ros.control.path_goals import CANCELLED, INACTIVE, SUCCEEDED, Outcome, PathGoal
from beamplan_ros.errors import InputError
from beamplan_ros.ros.node_utils import message_class, resolved
from beamplan_ros.ros.raw_goals import with_raw_goals
from beamplan_ros.ros.session import Session

# Nav2's own controller server keeps `follow_path`, for its costmap's sake.
ACTION = "~/follow_path"
_SWITCH_S = 1e-4  # For so long this thread can hold up the control thread, each time.
_RESULT_KEPT_S = 10  # A goal comes every second, and each status message lists all that are kept.


def action_type() -> Any:
    try:
        from nav2_msgs.action import FollowPath
    except ImportError:
        raise InputError(
            "nav2: true needs the package nav2_msgs. Install it, as with "
            "`sudo apt install ros-$ROS_DISTRO-nav2-msgs`, and source ROS."
        ) from None
    return FollowPath


class _ServerNode(Node):
    """An executor serves whole nodes, so the thread needs one of its own."""

    def __init__(self, planner: Node) -> None:
        self._planner_clock = planner.get_clock()
        super().__init__(
            f"{planner.get_name()}_follow_path",
            namespace=planner.get_namespace(),
            use_global_arguments=False,
            enable_rosout=False,
            start_parameter_services=False,
        )

    def get_clock(self) -> Any:
        """Goals can be cancelled by their time, which may be simulated."""
        return self._planner_clock


class FollowPathServer:
    """`wake` is called, from the server's thread, whenever `serve` has something to do.

    It lasts as long as the node: the tree looks for its action only at its own start, and a speed
    limit is sent only once.
    """

    def __init__(self, planner: Node, wake: Callable[[], None]) -> None:
        self._type = action_type()
        self._wake = wake
        self._logger = planner.get_logger()
        self._requests: deque[tuple[PathGoal, bool]] = deque()  # True if it was cancelled.
        self._outcomes: deque[tuple[Future, Outcome]] = deque()
        self._goals: dict[bytes, tuple[PathGoal, Future]] = {}  # Those under way, by their ids.
        self._is_closing = False
        self._speed_limit: SpeedLimit | None = None
        planner.create_subscription(
            message_class("nav2_msgs/msg/SpeedLimit"), "speed_limit", self._on_speed_limit, 10
        )
        self._node = _ServerNode(planner)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._finished = self._node.create_guard_condition(self._pass_outcomes)
        # Every goal is accepted: after a rejection, the tree would act on its last error code.
        self._server = ActionServer(
            self._node,
            with_raw_goals(self._type),
            resolved(planner, ACTION),
            self._execute,
            handle_accepted_callback=self._on_goal,
            cancel_callback=self._on_cancel,
            result_timeout=_RESULT_KEPT_S,
        )
        sys.setswitchinterval(_SWITCH_S)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def serve(self, session: Session | None) -> None:
        """`session` is None unless the lifecycle is active."""
        if not self._thread.is_alive():
            raise RuntimeError("The action server has failed, so no goal could be cancelled.")
        for _ in range(len(self._requests)):
            goal, is_cancelled = self._requests.popleft()
            if is_cancelled:
                if session and session.goals.goal is goal:
                    session.goals.end(CANCELLED)
            elif session:
                session.goals.begin(goal)
            else:
                goal.finish(INACTIVE)
        if session:
            session.controller.speed_limit = self._speed_limit
            session.goals.update(is_warming_up=session.worker.is_warming_up)

    def close(self) -> None:
        self._is_closing = True
        self._finished.trigger()
        self._thread.join()
        self._executor.shutdown()
        self._server.destroy()
        self._node.destroy_node()

    def _on_speed_limit(self, message: Any) -> None:
        if not 0 <= message.speed_limit < math.inf:
            self._logger.warning(
                f"Ignoring a speed limit of {message.speed_limit:g}: it must be 0 or more.",
                throttle_duration_sec=5,
            )
        elif message.speed_limit == 0:  # Nav2's word for no limit.
            self._speed_limit = None
        else:
            self._speed_limit = SpeedLimit(message.speed_limit, message.percentage)

    def _spin(self) -> None:
        while not self._is_closing:
            self._executor.spin_once()

    def _on_goal(self, handle: Any) -> None:
        ended: Future = Future(executor=self._executor)
        goal = PathGoal(handle.request, partial(self._report, handle), partial(self._finish, ended))
        self._goals[bytes(handle.goal_id.uuid)] = goal, ended
        handle.execute()
        self._requests.append((goal, False))
        self._wake()

    def _on_cancel(self, handle: Any) -> CancelResponse:
        goal, _ = self._goals[bytes(handle.goal_id.uuid)]
        self._requests.append((goal, True))
        self._wake()
        return CancelResponse.ACCEPT

    async def _execute(self, handle: Any) -> Any:
        key = bytes(handle.goal_id.uuid)
        outcome: Any = await self._goals[key][1]
        del self._goals[key]
        if outcome == SUCCEEDED:
            handle.succeed()
        elif outcome == CANCELLED:
            handle.canceled()
        else:  # Also a goal that was replaced: the tree counts a cancelled one as a success.
            handle.abort()
        return _filled(self._type.Result, error_code=int(outcome.code), error_msg=outcome.reason)

    def _report(self, handle: Any, distance: float, speed: float) -> None:
        values = {"distance_to_goal": float(distance), "speed": float(speed)}
        handle.publish_feedback(_filled(self._type.Feedback, **values))

    def _finish(self, ended: Future, outcome: Outcome) -> None:
        if outcome.code:
            self._logger.error(f"Aborting a goal with code {outcome.code:d}: {outcome.reason}.")
        self._outcomes.append((ended, outcome))
        self._finished.trigger()

    def _pass_outcomes(self) -> None:
        while self._outcomes:
            ended, outcome = self._outcomes.popleft()
            ended.set_result(outcome)


def _filled(kind: Any, **values: Any) -> Any:
    """Releases of Nav2 before Jazzy and after Kilted lack some of the fields."""
    return kind(**{name: it for name, it in values.items() if hasattr(kind, name)})
