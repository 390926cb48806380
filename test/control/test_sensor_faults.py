"""A base with the default settings hits nothing when its sensors fail, and works when they do."""

import math

import numpy as np
import pytest
from base_rig import BaseRig, grid
from builtin_interfaces.msg import Time

POST = [(0.7, 0.08, 0.15)]
ROOM = grid(np.zeros((80, 80)), 0.05, (-2, -2))


def changed(message, **fields):
    for name, value in fields.items():
        setattr(message.header if name == "stamp" else message, name, value)
    return message


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        *({"ranges": [value] * 360} for value in (0.0, -1.0, math.nan, -math.inf, 0.01)),
        {"ranges": []},
        *({"range_max": value} for value in (0.0, math.nan, 0.05)),
        {"angle_increment": 0.0},
    ],
    ids=lambda fields: str(fields)[:24],
)
def test_a_laser_that_publishes_nonsense_is_stale(fields, has_map):
    rig = BaseRig(POST, beam_width=8)
    if has_map:
        rig.controller.receive_map(ROOM)
    rig.started(1.4, 0).laser = lambda: changed(rig.scan(), **fields)
    assert rig.run(1.2).has_stopped("the scan is stale: a scan")


def test_a_laser_that_never_worked_is_not_excused_by_a_map():
    rig = BaseRig(POST)
    rig.laser = lambda: changed(rig.scan(), ranges=[0.0] * 360)
    rig.controller.receive_map(ROOM)
    assert "no usable scan" in rig.run(0.3).controller.activation_blocker()


@pytest.mark.parametrize("stamps", ["repeated", "new", "zero"])
def test_a_laser_that_repeats_a_scan_is_stale(stamps):
    rig = BaseRig(POST).started(1.4, 0).run(0.5)
    frozen = rig.scan()
    stamp = {"repeated": lambda: frozen.header.stamp, "new": lambda: rig.stamp, "zero": Time}
    rig.laser = lambda: changed(frozen, stamp=stamp[stamps]())
    assert rig.run(2).has_stopped("repeats an old scan")


@pytest.mark.parametrize("stamps", ["repeated", "new", "zero"])
@pytest.mark.parametrize(("moving_s", "noticed_s"), [(1.0, 0.8), (0.0, 2.4)])
def test_odometry_that_repeats_a_pose_is_stale(stamps, moving_s, noticed_s):
    rig = BaseRig(beam_width=16).started(9, 0).run(moving_s)
    frozen = rig.messages()[0]
    stamp = {"repeated": lambda: frozen.header.stamp, "new": lambda: rig.stamp, "zero": Time}
    rig.odometry = lambda: [changed(frozen, stamp=stamp[stamps]()), rig.messages()[1]]
    assert rig.run(noticed_s).has_stopped("the state is stale")


def test_encoders_that_die_beside_a_working_gyroscope_are_stale():
    rig = BaseRig(beam_width=16).started(9, 0).run(1)
    position = rig.observation[:2].copy()
    rig.each_tick = lambda: rig.observation.put([0, 1, 4, 6, 7], [*position, 0, 0, 0])
    assert rig.run(2.5).has_stopped("the state is stale")


def delayed(make, ticks):
    waiting = [None] * ticks
    return lambda: waiting.append(make()) or waiting.pop(0)


def test_a_late_scan_is_placed_by_its_stamp_and_a_very_late_one_is_stale():
    rig = BaseRig(POST)
    rig.laser = delayed(rig.scan, 7)
    assert rig.run(1).started(1.4, 0).run(1.5).position[0] > 0.2
    assert rig.situation.scene.obstacles[:, 0].min() == pytest.approx(0.55, abs=0.01)
    rig = BaseRig(POST)
    rig.laser = delayed(rig.scan, 30)
    assert "3.0 s behind" in rig.run(4).controller.activation_blocker()


@pytest.mark.parametrize("no_echo", [3.5, 4.5])
def test_an_open_field_may_read_as_range_max_or_more(no_echo):
    rig = BaseRig(beam_width=16)
    rig.laser = lambda: changed(rig.scan(), ranges=[no_echo] * 360)
    assert rig.started(9, 0).run(4).position[0] > 0.7


def test_a_scan_with_few_valid_beams_is_blind():
    rig = BaseRig(POST)
    rig.laser = lambda: changed(rig.scan(), ranges=[math.inf, *[math.nan] * 8] * 40)
    assert rig.started(1.4, 0).run(2).position[0] < 0.01


@pytest.mark.parametrize("was", [-math.inf, 0.15])
def test_what_was_near_for_a_moment_does_not_hold_it_for_ever(was):
    rig, is_left = BaseRig(), np.abs(np.arange(360) - 270) < 20
    rig.laser = lambda: changed(rig.scan(), ranges=np.where(is_left, was, np.inf).tolist())
    rig.started(1, 0)
    rig.laser = lambda: changed(rig.scan(), ranges=np.where(is_left, 0, np.inf).tolist())
    assert rig.run(2).position[0] > 0.2


def test_a_gyroscope_that_drifts_does_not_make_a_still_laser_frozen():
    rig = BaseRig([(3, 0, 0.3)]).started()

    def drift():
        yaw = math.radians(rig.now_ns / 1e10)
        rig.observation[2:4] = math.cos(yaw), math.sin(yaw)

    rig.each_tick = drift
    rig.controller.reset(rig.now_ns)
    assert rig.run(20).machine.is_active


@pytest.mark.parametrize("posts", [[], POST], ids=["open field", "post"])
def test_a_base_that_stands_still_with_no_stamps_and_no_noise_keeps_working(posts):
    rig = BaseRig(posts)
    at_rest = [changed(it, stamp=Time()) for it in rig.messages()]
    rig.odometry, rig.laser = lambda: at_rest, lambda: changed(rig.scan(), stamp=Time())
    rig.started().run(3)
    assert rig.machine.is_active and not np.any(rig.sent)
    rig.odometry = lambda: [changed(it, stamp=Time()) for it in rig.messages()]
    rig.goal(1.4, 0)
    assert rig.run(13).is_at(1.4, 0) and rig.gap > 0


def test_a_state_far_outside_the_logs_gets_the_fallback_and_a_far_position_does_not():
    rig = BaseRig()
    rig.base.pose[:2] = 5e5, 5.4e6
    assert rig.started(5e5 + 0.5, 5.4e6).run(4).is_at(5e5 + 0.5, 5.4e6)
    rig.each_tick = lambda: rig.observation.put(4, 0.6)
    assert rig.run(0.1).has_stopped("left the training range: 'speed'")


@pytest.mark.parametrize("degrees", [60, 180, 270])
def test_it_does_not_reverse_blindly_but_turns_to_look(degrees):
    rig = BaseRig([(-0.45, 0, 0.1)], path_heading="heading", beam_width=256)
    rig.laser = lambda: rig.scan(degrees)
    rig.started(-1, 0, math.pi).run(16)
    assert rig.gap > 0.04 and np.min(rig.sent, axis=0)[0] >= 0 and rig.is_at(-1, 0)


def test_a_laser_that_looks_back_bars_driving_forward():
    rig = BaseRig(POST, scan_mount=[0.0, 0.0, math.pi])
    rig.laser = lambda: rig.scan(180, yaw=math.pi)
    rig.started(1.4, 0).run(6)
    assert rig.gap > 0.04 and np.max(rig.sent, axis=0)[0] <= 0


@pytest.mark.parametrize(("meaning", "drives"), [("unknown", False), ("free", True)])
def test_invalid_ranges_ahead_are_a_blind_sector(meaning, drives):
    rig = BaseRig(scan_invalid=meaning)
    ranges = np.where(np.abs(np.arange(360) - 180) < 20, 0.0, np.inf).tolist()
    rig.laser = lambda: changed(rig.scan(), ranges=ranges)
    assert (np.max(rig.started(2, 0).run(1).sent, axis=0)[0] > 0) == drives


def test_dropouts_are_no_blind_sector():
    rig, random = BaseRig(POST), np.random.default_rng(0)

    def with_dropouts():
        scan = rig.scan()
        return changed(scan, ranges=np.where(random.random(360) < 0.2, 0, scan.ranges).tolist())

    rig.laser = with_dropouts
    assert rig.started(1.4, 0).run(13).is_at(1.4, 0) and rig.gap > 0.04


def test_a_laser_whose_mount_is_not_known_is_not_used():
    rig = BaseRig(POST, scan_mount="auto")
    assert "set scan_mount" in rig.run(0.3).controller.activation_blocker()


@pytest.mark.parametrize("on_infeasible", ["fallback", "least_violation"])
def test_it_stays_on_the_map_and_clear_of_a_cells_sides(on_infeasible):
    for cells, last_x in (([[0, 0]] * 3, 1.5), ([[0, 100]] * 3, 0.5)):
        rig = BaseRig(on_infeasible=on_infeasible, scan_topic="")
        rig.laser = None
        rig.controller.receive_map(grid(cells, 1.0, (-0.5, -1.5)))
        assert 0.17 < last_x - rig.started(3, 0).run(8).position[0] < 0.3


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (grid(np.zeros((0, 0))), "no usable map has come on map: a map must have"),
        (grid(np.full((9, 9), -1), origin=(-2, -2)), "occupied or unknown"),
        (grid(np.full((9, 9), 100), origin=(-2, -2)), "occupied or unknown"),
        (grid(np.zeros((9, 9)), origin=(5, 5)), "off the map"),
        (grid(np.zeros((9, 9)), origin=(-2, -2), frame="map"), "the map cannot be placed"),
    ],
    ids=["empty", "unknown", "occupied", "elsewhere", "in another frame"],
)
def test_a_map_that_does_not_show_free_space_under_the_robot_is_a_fault(message, cause):
    rig = BaseRig(beam_width=8).started(1, 0)
    rig.controller.receive_map(message)
    assert rig.run(0.1).has_stopped(cause)
