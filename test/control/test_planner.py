import numpy as np
import pytest
from toys import random_model

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import save_model

STATES = np.random.default_rng(0).uniform(-1, 1, (8, 3))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("planner") / "model.safetensors"
    save_model(random_model(width=16, memory=4), path)
    return path


def scores(planner, states, **options):
    planner.reset()
    return [planner.step(state, 0.5, **options).score for state in states]


def futures(planner, states, **options):
    """The best plan of `likelihood` scores the same everywhere, so only its states tell."""
    planner.reset()
    return [planner.step(state, 0.5, **options).states.tolist() for state in states]


def test_a_plan_starts_at_the_measured_state(path):
    plan = Planner.load(path).step(STATES[0])
    assert (plan.states.shape, plan.actions.shape, plan.rewards.shape) == ((10, 3), (10, 1), (10,))
    assert (plan.states[0] == STATES[0]).all()
    assert (plan.action == plan.actions[0]).all()


def test_a_seed_repeats_its_plans_and_another_seed_differs(path):
    settings = SearchSettings(4, 3, "reward")
    planner = Planner.load(path, settings, seed=1)
    assert scores(planner, STATES) == scores(planner, STATES)
    assert scores(planner, STATES) != scores(Planner.load(path, settings, seed=2), STATES)


def test_a_plan_depends_on_five_transitions_and_no_more(path):
    planner = Planner.load(path, SearchSettings(4, 3))
    first, second = (
        futures(planner, [start, *STATES], applied_action=[0.0]) for start in ([1] * 3, [-1] * 3)
    )
    assert [a == b for a, b in zip(first, second, strict=True)] == [False] * 5 + [True] * 4


def test_the_window_holds_the_applied_action(path):
    planner = Planner.load(path, SearchSettings(4, 3))
    planned = planner.step(STATES[0]).action
    found = []
    for applied in (None, planned, planned + 9):
        scores(planner, STATES[:1])
        found.append(planner.step(STATES[1], applied_action=applied).states.tolist())
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": [0, 0]}, "state has 2 values, but the model expects 3"),
        ({"state": [0, np.nan, 0]}, "Value 1 of the state is nan"),
        ({"state": "abc"}, "state must be 3 numbers"),
        ({"reward": np.inf}, "reward is inf"),
        ({"applied_action": [0, 0]}, "applied action has 2 values"),
        ({"goal": [0, None]}, "goal has 2 values"),
        ({"goal": [None] * 3}, "needs a goal"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(path, arguments, message):
    planner, goal = Planner.load(path, SearchSettings(4, 3, "goal")), [0.5, None, np.nan]
    expected = scores(planner, STATES[:2], goal=goal)[1]
    scores(planner, STATES[:1], goal=goal)
    with pytest.raises(InputError, match=message):
        planner.step(**{"state": STATES[5], "goal": goal, **arguments})
    assert planner.step(STATES[1], 0.5, goal=goal).score == expected


@pytest.mark.parametrize(
    "setting", [{"beam_width": 0}, {"horizon": 2.5}, {"objective": "fun"}, {"context_size": 6}]
)
def test_a_bad_setting_is_named(path, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} must be"):
        Planner.load(path, SearchSettings(**setting))


def test_a_missing_device_is_named(path):
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        Planner.load(path, device="cuda:99")


def test_reward_is_refused_for_a_model_that_never_saw_one(tmp_path):
    save_model(random_model(width=8, has_reward=False), tmp_path / "model")
    with pytest.raises(InputError, match="needs a model trained with rewards"):
        Planner.load(tmp_path / "model", SearchSettings(objective="reward"))
