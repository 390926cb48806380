"""What counts as progress."""

import math

import numpy as np
import pytest

from beamplan_ros import SearchSettings
from beamplan_ros.control.task import Task
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search.plan import Situation

SETTINGS = SearchSettings(path_x="pos_x", path_y="pos_y", path_heading="heading")


@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.parametrize(("speed", "is_stuck"), [(0.05, False), (0, True), (-0.05, True)])
def test_a_base_that_nears_its_end_with_the_wrong_heading_makes_progress(by_path, speed, is_stuck):
    task = Task(load_model("turtlebot").info, SETTINGS, None)
    if by_path:
        task.follow(np.array([[-1.0, 0], [0.3, 0]]), end_heading=math.pi)
    else:
        task.set_goal([0.3, 0, -1, 0, *[math.nan] * 4])
    for seconds in np.arange(0, 5, 0.1):
        state = np.array([speed * seconds, 0, 1, 0, 0, 0, 0, 0])
        scene = task.scene(task.resolve(SETTINGS), state)
        task.note_progress(Situation(state, [], [], task.goal, scene=scene), None, seconds, 3)
    assert task.is_stuck == is_stuck
