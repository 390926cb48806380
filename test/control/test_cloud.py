"""Obstacles in three dimensions, from a PointCloud2."""

from types import SimpleNamespace

import numpy as np
import pytest
from base_rig import transform
from clouds import cloud
from control_rig import FALLBACK, MS, Rig

from beamplan_ros.control.cloud import read_cloud
from beamplan_ros.errors import InputError

POINTS = [[1, 2, 3], [np.nan, 0, 0], [4, 5, 6], [0, 0, np.inf]]


@pytest.mark.parametrize(("kind", "height"), [("<f4", 1), ("<f4", 2), (">f8", 2)])
def test_its_finite_points_are_read(kind, height):
    assert read_cloud(cloud(POINTS, kind=kind, height=height)).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda it: setattr(it, "width", 5), "shorter"),
        (lambda it: setattr(it, "width", 10**6), "500,000 points"),
        (lambda it: it.fields.pop(), "field 'z'"),
        (lambda it: setattr(it.fields[1], "datatype", 2), "field 'x' of FLOAT32"),
        (lambda it: setattr(it.fields[2], "offset", 14), "'y' lies beyond"),
        (lambda it: setattr(it, "data", bytes([255]) * len(it.data)), "no finite point"),
    ],
)
def test_a_malformed_one_is_refused_with_its_cause(spoil, cause):
    spoil(message := cloud(POINTS))
    with pytest.raises(InputError, match=cause):
        read_cloud(message)


def sensing():
    rig = Rig(constraints=["clearance(state_0, 0, 1) > 0.1"], scan_timeout=0.12)
    return rig, lambda message: rig.controller.obstacles.cloud.receive(message, rig.now_ms * MS)


def test_the_search_waits_for_a_cloud_and_its_transform():
    rig, receive = sensing()
    rig.run(0.0)
    assert "no usable cloud has come on cloud" in rig.controller.activation_blocker()
    receive(cloud([[1, 0, 0]], "camera"))
    rig.run(0.0)
    assert "in the frame 'camera'" in rig.controller.activation_blocker()
    assert not rig.situations
    mount = SimpleNamespace(transforms=[transform("odom", "camera", z=2.0, pitch=np.pi / 2)])
    rig.controller.frames.receive(mount, rig.now_ms * MS, static=True, namespaced=False)
    rig.run(0.0)
    np.testing.assert_allclose(rig.situations[-1].scene.obstacles, [[0, 0, 1]], atol=1e-9)


@pytest.mark.parametrize(
    ("later", "is_stale"), [(cloud([], stamp_s=0), False), (cloud(POINTS, stamp_s=1), True)]
)
def test_an_empty_cloud_is_free_space_and_a_repeated_one_goes_stale(later, is_stale):
    rig, receive = sensing()
    receive(cloud(POINTS, stamp_s=1))
    rig.started()
    for _ in range(4):
        receive(later)
        rig.run(0.0)
    assert (rig.values[-1] == FALLBACK) == is_stale
    assert ("repeats an earlier" in (rig.machine.fault or "")) == is_stale
    assert len(rig.situations[-1].scene.obstacles) == 2 * is_stale
