"""Each shipped model does its task in closed loop, with the full search.

Rounding on another CPU can change a whole episode. So returns are judged by their median, against
a threshold far from both a working controller's and a broken one's.
"""

from statistics import median

import gymnasium
import pytest

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.evaluation.closed_loop import run_episode
from beamplan_ros.models.info import find_model
from beamplan_ros.sim.arm import Arm
from beamplan_ros.sim.base import Turtlebot


def planner_for(model, objective):
    return Planner.load(model, SearchSettings(objective=objective), "cpu")


def median_return(planner, task, episodes):
    return median(run_episode(planner, task, seed).total_reward for seed in range(episodes))


@pytest.mark.parametrize(
    ("model", "objective"), [("pendulum", "likelihood"), ("pendulum-random", "reward")]
)
def test_a_pendulum_swings_up(model, objective):
    task = gymnasium.make("Pendulum-v1")
    # About -120 and -240. With no search, pendulum-random earns -970.
    assert median_return(planner_for(model, objective), task, episodes=5) > -500


def test_the_transformer_swings_the_pendulum_up_and_is_small():
    task = gymnasium.make("Pendulum-v1", max_episode_steps=100)
    # About -240. With no torque, it would be -590.
    assert run_episode(planner_for("pendulum-gpt", "likelihood"), task, 2).total_reward > -400
    assert find_model("pendulum-gpt").stat().st_size < 1e6


def test_the_pendulum_of_random_logs_swings_up_from_every_start():
    planner, task = planner_for("pendulum-random", "reward"), gymnasium.make("Pendulum-v1")
    # About -400. A search that does not look far enough stays down in one start of six.
    assert min(run_episode(planner, task, it).total_reward for it in range(200, 216)) > -620


def test_the_hopper_hops_forward():
    pytest.importorskip("mujoco")
    task = gymnasium.make("Hopper-v5", max_episode_steps=300)
    # About 970, and standing still would earn 300. The policy does this even with no search.
    assert median_return(planner_for("hopper", "reward"), task, episodes=3) > 700


def test_the_arm_takes_the_part_to_the_tray():
    assert median_return(planner_for("arm", "likelihood"), Arm(), episodes=3) == 1


@pytest.mark.parametrize("seed", [0, 1], ids=["ahead", "behind"])
def test_the_turtlebot_comes_to_rest_at_its_goal(seed):
    base = Turtlebot()
    base.reset(seed=seed)  # The episode draws the same goal again.
    goal = [*base.goal, *[float("nan")] * 6]
    outcome = run_episode(planner_for("turtlebot", "goal"), base, seed, goal)
    assert outcome.total_reward == 1 and outcome.steps < 250  # It takes about 100.
