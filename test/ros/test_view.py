import json

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from beamplan_ros.cli.main import main
from beamplan_ros.errors import InputError
from beamplan_ros.ros.local_launch import private_domain, run_nodes
from beamplan_ros.ros.visualization import outputs
from beamplan_ros.ros.visualization.figure import ViewFigure
from beamplan_ros.ros.visualization.frame import Frame


def frame(tick, starts=False, **more):
    """The state is the tick, and every plan wrongly expects it to rise by 2 a step."""
    states = tick + 2.0 * np.arange(3)[:, None]
    view = {
        "tick": tick,
        "period_s": 0.5,
        "episode_start": starts,
        "state_names": ["height"],
        "action_names": ["push"],
        "states": states.tolist(),
        "beam_states": [states.tolist(), (-states).tolist()],
        "actions": [[1], [2], [3]],
        "command": [tick] if tick else None,
        "plan_ms": 10 + tick,
        "budget_ms": 40,
    }
    return Frame.from_json(json.dumps(view | more))


def drawn(frames, signals=()):
    """Return each plot's lines and collections as lists of points, by the plot's title."""
    figure = Figure()
    ViewFigure(figure, frames[0], signals, pendulum=False).show(frames)
    return {
        axes.get_title("left") or axes.get_title(): [
            *(line.get_xydata().tolist() for line in axes.lines),
            *(part.tolist() for it in axes.collections for part in it.get_segments()),
        ]
        for axes in figure.axes
    }


def test_the_view_shows_the_past_the_plan_the_beams_and_what_earlier_plans_expected():
    plots = drawn([frame(tick) for tick in (2, 3, 5)])
    assert [[-1.5, 2], [-1, 3], [0, 5]] in plots["height"]
    assert [[0, 5], [0.5, 7], [1, 9]] in plots["height"]
    assert [[0, -5], [0.5, -7], [1, -9]] in plots["height"]
    assert [[-1, 3], [-0.5, 5], [0, 7]] in plots["height"]
    assert [[0, 1], [0.5, 2], [1, 3]] in plots["push"]
    assert plots["plan time (ms)"] == [[[-1.5, 12], [-1, 13], [0, 15]], [[0, 40], [1, 40]]]


def test_a_base_is_drawn_from_above_among_its_obstacles():
    floor = {"columns": [0, 0], "obstacles": [[7, 8]], "path": [[0, 0], [0, 5]], "goal": [[9, 9]]}
    floor["cost_to_go"] = [[2, 3, 0.7, 0, 2]]
    lines = drawn([frame(tick, floor=floor) for tick in range(2)])["from above"]
    track, plan = [[0, 0], [1, 1]], [[1, 1], [3, 3], [5, 5]]
    assert all(it in lines for it in (floor["obstacles"], floor["path"], [[9, 9]], track, plan))
    assert any(it[:2] == [[2, 3], [2, 6]] for it in lines)  # An arrow along y.


def test_no_line_joins_two_episodes():
    assert [[-0.5, 1], [0, 2]] in drawn([frame(0), frame(1, starts=True), frame(2)])["height"]


def test_signals_are_chosen_by_name():
    assert list(drawn([frame(0)], ["push"])) == ["push", "plan time (ms)"]
    with pytest.raises(InputError, match="Did you mean 'height'"):
        drawn([frame(0)], ["hight"])


def test_with_no_screen_the_message_offers_a_gif():
    matplotlib.use("agg")
    with pytest.raises(InputError, match="--gif"):
        outputs.Window()


@pytest.mark.parametrize("command", ["view", "demo"])
def test_a_running_planner_is_drawn_into_a_gif(command, tmp_path, monkeypatch):
    pytest.importorskip("rclpy")
    monkeypatch.setattr(outputs, "GIF_PLANS", 3)
    gif = ["--gif", str(tmp_path / "plans.gif")]
    if command == "demo":
        small = ["--episodes", "1", "--lockstep", "--beam-width", "2", "--horizon", "2"]
        assert main(["demo", *small, *gif]) == 0
    else:
        values = {"beam_width": 2, "horizon": 2, "lockstep": True, "use_sim_time": True}
        with private_domain(), run_nodes(values, "planner", "simulator"):
            assert main(["view", *gif]) == 0
    with Image.open(tmp_path / "plans.gif") as picture:
        assert picture.n_frames == 3
