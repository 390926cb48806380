"""Every parameter of the three nodes. The mapping's keys are in `config.mapping`."""

# ruff: noqa: RUF009  # `parameter` is `dataclasses.field` underneath.

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from beamplan_ros.config.parameters.table import Numbers, Rule, Table, Texts, parameter
from beamplan_ros.config.sampler import STATE_TIMEOUT
from beamplan_ros.errors import InputError
from beamplan_ros.models.profile import MAX_STRIDE
from beamplan_ros.search.settings import (
    AUTO,
    MAX_BEAM_WIDTH,
    MAX_CONTEXT_SIZE,
    MAX_HORIZON,
    MAX_WEIGHT,
    OBJECTIVES,
    PRECISIONS,
    SearchSettings,
)

VARIABLES = "variables."
PROGRESS_TIMEOUT_S = 10.0
_TEXTS = ("objective", "cost", "path_x", "path_y", "path_heading")  # `auto` stays a word.
_SEEDS = (0, 2**31 - 1)
_COSTMAP = "local_costmap/costmap"
_FOOTPRINT = "local_costmap/published_footprint"
_COSTMAP_TIMEOUT_S = 2.0  # Nav2's stock local costmap is published about every 0.6 s.


@dataclass(frozen=True)
class PlannerParameters(Table):
    model: str = parameter(
        "pendulum",
        "A shipped model's name, or a file from `beamplan train`. A mapped robot must name one. "
        "Setting it reads the file again. While active, the new model must have the same signals "
        "and rate, and the limits stay.",
        live=True,
    )
    device: str = parameter(
        AUTO,
        "Where the search runs: cpu, cuda, cuda:N, or auto for the fastest that works.",
    )
    seed: int = parameter(0, "Seeds the search's proposals.", within=_SEEDS)
    autostart: bool | str = parameter(
        AUTO,
        "Activate as soon as that is possible, and resume after a fault. Without it, a fault "
        "deactivates the planner until a person activates it. auto is false once the command "
        "topic is mapped or remapped.",
    )

    objective: str = parameter(
        SearchSettings.objective,
        "What the beams are ranked by. auto follows the newest goal or path, and else `cost` if "
        "that is set. With none of them a base stands still, and another robot uses likelihood.",
        words=(AUTO, *OBJECTIVES),
        live=True,
    )
    beam_width: int = parameter(
        SearchSettings.beam_width,
        "Plans kept at each step of the search; wider is slower.",
        within=(1, MAX_BEAM_WIDTH),
        live=True,
    )
    horizon: int = parameter(
        SearchSettings.horizon,
        "Steps that a plan looks ahead; longer is slower.",
        within=(1, MAX_HORIZON),
        live=True,
    )
    context_size: int = parameter(
        SearchSettings.context_size,
        "Transitions that the model reads, at most as many as it was trained with.",
        within=(1, MAX_CONTEXT_SIZE),
        live=True,
    )
    precision: str = parameter(
        SearchSettings.precision,
        "The model's arithmetic. bf16 is an approximation, for GPUs.",
        words=PRECISIONS,
        live=True,
    )
    stride: int | str = parameter(
        AUTO,
        "Ticks in a planned step of `goal` and `cost`; auto is chosen from the logs and the task.",
        within=(1, MAX_STRIDE),
        live=True,
    )
    smoothness: float | str = parameter(
        AUTO,
        "What it costs those two to change a command. auto is 1, which suits the logs' own pace.",
        within=(0.0, MAX_WEIGHT),
        live=True,
    )
    goal_tolerance: Numbers | str = parameter(
        AUTO,
        "How near each state value must be to the goal for `~/reached`, in its own unit. auto is "
        "its typical step in a tick, times a third of the stride.",
        live=True,
    )
    caution: float | str = parameter(
        AUTO,
        "How near `reward` keeps to the logs' actions: 0 is pure reward, and large is imitation. "
        "auto is chosen in training.",
        within=(0.0, MAX_WEIGHT),
        live=True,
    )
    cost: str = parameter(
        "",
        "What the objective `cost` minimises: an expression over the signals, and over variables, "
        "each of which is a live parameter `variables.NAME`.",
        live=True,
    )
    constraints: Texts = parameter(
        ("",), "Comparisons that must hold at every planned tick.", live=True
    )
    on_infeasible: str = parameter(
        "fallback",
        "What is sent while no plan meets the constraints. The node stays active either way.",
        words=("fallback", "least_violation"),
        live=True,
    )
    progress_timeout: float = parameter(
        PROGRESS_TIMEOUT_S,
        "Seconds without nearing the goal or the path's end, after which `~/stuck` is true.",
        within=(0.1, 1e6),
        live=True,
    )
    adapt: bool = parameter(
        SearchSettings.adapt,
        "Plan with a correction of the model that is learned while the robot runs. It is learned "
        "either way.",
        live=True,
    )
    record: str = parameter(
        "", "A folder into which the planner writes its own runs, to train on.", live=True
    )

    control_rate: float = parameter(
        0.0,
        "Ticks per second. 0 takes the rate that the model was trained at, if it states one.",
        within=(0.0, 1000.0),
    )
    allow_rate_mismatch: bool = parameter(
        False, "Accept a control_rate that differs from the model's by more than 1%."
    )
    delay_steps: int = parameter(
        0,
        "Ticks between a state and the first action planned from it. With 0 a command leaves as "
        "soon as its search ends; with more, it leaves on the tick.",
        within=(0, MAX_HORIZON - 1),
    )
    state_timeout: float = parameter(
        STATE_TIMEOUT,
        "Seconds for which a state, and any plan made from it, may be used.",
        within=(0.001, 3600.0),
        live=True,
    )
    lockstep: bool = parameter(
        False,
        "Hold each command until its tick's search ends, for a simulator that waits for every "
        "command. Needs use_sim_time.",
    )

    fallback: Numbers | str = parameter(
        AUTO,
        "What is sent on a fault and on leaving the active state: fixed values, the last command "
        "(hold) or nothing (silence). auto means zeros, and is refused once the command topic is "
        "mapped or remapped, and for position commands.",
        words=("hold", "silence", AUTO),
    )
    action_min: Numbers | str = parameter(
        AUTO, "Each action's least value; auto is the training logs'."
    )
    action_max: Numbers | str = parameter(
        AUTO, "Each action's greatest value; auto is the training logs'."
    )
    action_rate_limit: Numbers | str = parameter(
        AUTO,
        "How much each action may change per second; auto is the most that it did in the logs.",
        live=True,
    )
    state_min: Numbers = parameter(-math.inf, "A state value below this is a fault.", live=True)
    state_max: Numbers = parameter(math.inf, "A state value above this is a fault.", live=True)
    outside_training: str = parameter(
        AUTO,
        "What to do while a state value lies outside the training logs' range. auto warns, and "
        "is a fault from half of that range beyond it.",
        words=(AUTO, "warn", "fallback"),
        live=True,
    )

    path_x: str = parameter(
        "",
        "The state value that is a mobile robot's x. With path_y, it makes the robot a base, and "
        "turns on `goal_pose` and the plan's pictures.",
    )
    path_y: str = parameter("", "The state value that is its y.")
    path_heading: str = parameter(
        "", "Its heading: a state value, or an angle whose cosine and sine are in the state."
    )
    footprint: Numbers = parameter(
        0.0,
        "A base's radius, or the x and y of each corner in its own frame. It then keeps clear of "
        "obstacles, with no constraint written. 0 is none, or that on footprint_topic.",
        live=True,
    )
    footprint_topic: str = parameter(
        AUTO,
        "A PolygonStamped that gives the footprint while `footprint` is 0; empty for none. auto is "
        f"`{_FOOTPRINT}` under `nav2`, and else none.",
    )
    path_frame: str = parameter("odom", "The frame that path_x and path_y are measured in.")
    transform_timeout: float = parameter(
        1.0,
        "Seconds after which a transform on /tf is a fault, if anything is placed by it.",
        within=(0.001, 3600.0),
        live=True,
    )
    scan_topic: str = parameter(
        AUTO,
        "The LaserScan for `clearance`; empty for none. auto is `scan`, if that has a publisher.",
    )
    scan_mount: Numbers | str = parameter(
        AUTO,
        "The laser's x, y and yaw on the robot, for a scan whose frame /tf does not have. With "
        "auto, such a scan is not usable.",
        live=True,
    )
    scan_invalid: str = parameter(
        "unknown",
        "What a range of NaN or below range_min means. free is for a driver that reports no echo "
        "so. A scan with no other range is never usable.",
        words=("unknown", "free"),
        live=True,
    )
    scan_ignore_radius: float = parameter(
        0.0,
        "Hits this near to path_x and path_y are on the robot's own body, and are left out.",
        within=(0.0, 100.0),
        live=True,
    )
    scan_timeout: float = parameter(
        1.0, "Seconds after which a scan or a cloud is a fault.", within=(0.001, 3600.0), live=True
    )
    cloud_topic: str = parameter(
        AUTO, "The PointCloud2 for `clearance(x, y, z)`; empty for none. auto is `cloud`."
    )
    map_topic: str = parameter(
        AUTO,
        "The OccupancyGrid for `clearance`; empty for none. auto is `map`, if that is ever "
        f"published, and under `nav2` it is `{_COSTMAP}`.",
    )
    map_kind: str = parameter(
        AUTO,
        "A map's cells are obstacles from 65 on. A costmap's are only at 100, since the rest is "
        "inflation. auto is costmap where the topic's name has that word.",
        words=(AUTO, "map", "costmap"),
    )
    map_timeout: float | str = parameter(
        AUTO,
        "Seconds with no new map and no update, after which that is a fault. auto is "
        f"{_COSTMAP_TIMEOUT_S:g} for a costmap under `nav2`, and else never.",
        within=(0.001, 1e6),
        live=True,
    )
    map_unknown: str = parameter(
        "occupied",
        "What a map's unknown cells are, and all beyond its edge.",
        words=("occupied", "free"),
        live=True,
    )

    nav2: bool = parameter(
        False,
        "Take the controller's place in a Nav2 stack: serve `~/follow_path`, take no "
        "other goals, and command only during a goal. It needs nav2_msgs, and a restart to change.",
    )
    xy_goal_tolerance: float = parameter(
        0.25,
        "A FollowPath goal succeeds within so many metres of the path's last pose.",
        within=(0.001, 1000.0),
        live=True,
    )
    yaw_goal_tolerance: float = parameter(
        0.25,
        "And within so many radians of its heading. From pi on, the heading is left free.",
        within=(0.001, 1000.0),
        live=True,
    )
    failure_tolerance: float = parameter(
        1.0,
        "Seconds with no plan that meets the constraints, after which a FollowPath goal fails. "
        "One that cannot start fails a second later.",
        within=(0.0, 3600.0),
        live=True,
    )

    @property
    def sensor_topics(self) -> dict[str, str]:
        usual = {"scan": "scan", "map": "map", "cloud": "cloud", "footprint": ""}
        usual |= {"map": _COSTMAP, "footprint": _FOOTPRINT} if self.nav2 else {}
        chosen = {name: getattr(self, f"{name}_topic") for name in usual}
        topics = {name: usual[name] if it == AUTO else it for name, it in chosen.items()}
        return {name: topic for name, topic in topics.items() if topic}

    @property
    def requires_map(self) -> bool:
        return self.nav2 if self.map_topic == AUTO else bool(self.map_topic)

    @property
    def has_costmap(self) -> bool:
        named = self.sensor_topics.get("map", "") if self.map_kind == AUTO else self.map_kind
        return "costmap" in named

    @property
    def map_timeout_s(self) -> float:
        if isinstance(self.map_timeout, str):
            return _COSTMAP_TIMEOUT_S if self.nav2 and self.has_costmap else math.inf
        return self.map_timeout

    def search_settings(self, variables: Mapping[str, float]) -> SearchSettings:
        values: dict[str, Any] = {
            it.name: getattr(self, it.name, variables) for it in fields(SearchSettings)
        }
        return SearchSettings(
            **{name: it for name, it in values.items() if it != AUTO or name in _TEXTS}
        )


def variables_in(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the variables among flat parameters, by their own names."""
    rule, found = Rule("", float, (-1e30, 1e30), (), live=True), {}
    for key, value in values.items():
        if key.startswith(VARIABLES) and value is not None:
            try:
                found[key.removeprefix(VARIABLES)] = rule.convert(value)
            except (TypeError, ValueError):
                raise InputError(f"{key} must be a finite number, not {value!r}.") from None
    return found


@dataclass(frozen=True)
class WatchdogParameters(Table):
    heartbeat_timeout: float = parameter(
        0.5,
        "Seconds without a heartbeat, by a steady clock, after which the watchdog takes over. "
        "It always waits for at least three ticks.",
        within=(0.2, 3600.0),
    )


@dataclass(frozen=True)
class SimulatorParameters(Table):
    env: str = parameter(
        "Pendulum-v1",
        "A Gymnasium task with continuous actions. The package adds beamplan/Turtlebot-v0, "
        "beamplan/Navigation-v0 and beamplan/Arm-v0.",
    )
    seed: int = parameter(0, "Seeds the first episode; each later one adds 1.", within=_SEEDS)
    episodes: int = parameter(0, "Episodes to run; 0 runs for ever.", within=(0, 1_000_000))
    control_rate: float = parameter(
        0.0, "Steps per second. 0 takes the task's own rate.", within=(0.0, 1000.0)
    )
    lockstep: bool = parameter(
        False, "Take one step for each command and publish /clock, instead of keeping real time."
    )
    scan_mount: Numbers | str = parameter(
        AUTO, "Where a simulated laser sits. auto is where a TurtleBot3 Burger's does."
    )


TABLES: tuple[type[Table], ...] = (PlannerParameters, WatchdogParameters, SimulatorParameters)
