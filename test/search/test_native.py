"""The search in C against the one in Python."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from toys import random_model
from walls import box, disc, scan_of

from beamplan_ros import SearchSettings
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search import constants, program
from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.backends.native import NativeBackend
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.navigation.motion import Primitives
from beamplan_ros.search.plan import Limits, Situation
from beamplan_ros.search.ranking import best_entries
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import OBJECTIVES

pytestmark = pytest.mark.skipif(not instruction_sets(), reason="there was no C compiler")
COSTS = [
    "path_remaining(state_0, state_1) + 10 * path_distance(state_0, state_1)",
    "hypot(state_0 - pace, wrap(3 * state_1)) + action_0 ** 2 + exp(-clearance(state_0, state_1))",
    "sin(state_0) * cos(state_1) + tan(tanh(action_0)) + atan2(state_0, 2) + abs(state_1) ** 1.5",
    "log(state_0 + 0.8) / 3 + (pace if state_0 > 5 or not state_1 <= 7 else min(state_1, 0.5) % 9)",
    "sqrt(clip(state_1, 0.1, 2)) + (state_0 == 9) + (1 < 2 != 3 and pace)",
]
CONSTRAINTS = [
    [],
    ["clearance(state_0, state_1) > 0.15"],
    ["-0.7 < state_0 < 0.7 or action_0 >= 0.9", "not action_0 < -0.8"],
    ["path_distance(state_0, state_1) < 1"],
]


@pytest.mark.parametrize("objective", OBJECTIVES)
@settings(max_examples=25)
@given(random=st.randoms(use_true_random=True))
@torch.inference_mode()
def test_it_finds_the_references_best_plan(objective, random):
    point = random.choice(["state_0, state_1)", "state_0, state_1)", "state_0, state_1, action_0)"])

    def placed(text):
        return text.replace("(state_0, state_1)", f"({point}")

    states, actions = random.choice([2, 3, 9]), random.choice([1, 2, 5])
    model = random_model(
        "compact",
        states,
        actions,
        bins=random.choice([2, 7, 100]),
        has_reward=objective == "reward" or random.random() < 0.5,
        relative=[index for index in range(min(states, actions)) if random.random() < 0.4],
        width=random.choice([4, 12, 44]),
        dynamics_layers=random.choice([2, 3]),
        error_width=random.choice([0, 5, 20]),
        memory=random.choice([0, 1, 4]),
        seed=random.randrange(100),
        modes=random.choice([0, 1, 4]),
        dependents=random.choice([[], [states - 1], range(1, states)]),
    )
    model.update_profile(
        value_weight=random.choice([0.3, 1.0]),
        deliberate=random.choice([0, 0.4, 1]),
        typical_log_std=random.choice([-3, -0.5, 0.2]),
        stop_ticks=random.choice([0, 3]),
        neutral=[random.choice([0, 0.4]) * (not it) for it in model.profile.relative],
    )
    model.neutral.copy_(torch.tensor(model.profile.neutral))
    chosen = SearchSettings(
        beam_width=random.choice([1, 2, 5, 17, 40]),
        horizon=random.choice([3, 4]),
        objective=objective,
        context_size=random.choice([2, 3, 5]),
        stride=random.choice([1, 3]),
        cost=placed(random.choice(COSTS)),
        constraints=[*map(placed, random.choice([[], *CONSTRAINTS]))],
        variables={"pace": 0.3},
    )
    action_range = random.choice([None, ([-0.5] * actions, [0.9] * actions)])
    search = Search(model, chosen, "cpu", limits=Limits(action_range, random.choice([0, 0, 2])))
    situation = replace(
        search.example(random.randrange(5), seed=random.randrange(100)),
        max_change=random.choice([None, np.full(actions, 0.3)]),
        last_plan=list(np.random.default_rng(0).uniform(-1, 1, (random.choice([0, 5]), actions))),
        correction=np.random.default_rng(1).normal(0, 0.01, (model.correction_size, states)),
        reference=random.choice([None, np.linspace([-0.5] * states, [0.5] * states, 7)]),
    )
    assert_agree(search, situation)


@settings(max_examples=16)
@given(random=st.randoms(use_true_random=True))
@torch.inference_mode()
def test_it_finds_the_references_best_plan_for_a_base_among_obstacles(random):
    model, surroundings = load_model("turtlebot"), Surroundings()
    model.update_profile(deceleration=random.choice([0, 0.02]))
    chosen = SearchSettings(
        beam_width=random.choice([2, 17]),
        horizon=3,
        objective=random.choice(["goal", "cost"]),
        cost="path_remaining(pos_x, pos_y) + 10 * path_distance(pos_x, pos_y)",
        footprint=random.choice([0.15, box(-0.2, -0.1, 0.25, 0.1)[:4]]),
        path_x="pos_x",
        path_y="pos_y",
        path_heading="heading",
    )
    heading, speed = random.uniform(-1, 1), random.uniform(0, 0.2)
    state = np.array([0, 0, np.cos(heading), np.sin(heading), speed, 0, 30 * speed, 30 * speed])
    surroundings.follow(np.array([[0.0, 0], [1, 0], [1, 1]]), random.choice([None, 2.0]))
    for tick in range(7):
        surroundings.seconds = tick / 10
        lines = box(0.45, -0.15, 2, 0.5), disc([-0.1, 0.05 * tick - 1], 0.2)
        surroundings.add_scan(scan_of(lines), surroundings.seconds)
    scene = surroundings.scene(model.info, chosen, state, {})
    assert len(scene.moving)
    goal = [1, -1, *random.choice([(None, None), (0, 1)]), *[None] * 4]
    search = Search(model, chosen, "cpu", limits=Limits(braking_ticks=random.choice([0, 2])))
    with patch.object(Primitives, "pivot", random.choice([0.0, 0.2, -0.3])):
        assert_agree(search, Situation(state, goal=goal, scene=scene))
    assert search.program.requests.cost_map


def assert_agree(search, situation):
    chosen, request = search.settings, search.program.request(situation)
    noise, expected = reference(search, request)
    assume(noise is not None)
    for name in instruction_sets():
        found = NativeBackend(search.program, name)(request, noise)
        # Tokens on either side of a peak tie exactly, so `likelihood` has only its scores compared.
        compared = slice(-2 if chosen.objective == "likelihood" else 0, None)
        np.testing.assert_allclose(found[0, compared], expected[0, compared], atol=1e-3, rtol=1e-5)
        assert found.shape == expected.shape or chosen.is_constrained


def reference(search, request):
    """Return noise under which the Python search meets no near tie, and its answer.

    A beam's place decides which proposals it gets, so rounding in one tie changes the whole plan.
    """
    gaps = []

    def noting_gaps(ranks, count):
        best = ranks[:, 0].double().sort(descending=True).values[: count + 1]
        error = 2e-7 * (1 + best.abs())
        error[best < -constants.INFEASIBLE / 2] = 5e-7 * constants.PER_VIOLATION
        error[best < -2 * constants.INFEASIBLE] = 1e-5 * constants.PER_SEVERITY
        gaps.append((-best.diff() / error[1:])[best.diff() < 0])
        return best_entries(ranks, count)

    for seed in range(20):
        gaps.clear()
        noise = search.noise.uniform_(generator=torch.Generator().manual_seed(seed))
        with patch.object(program, "best_entries", noting_gaps):
            answer = search.program(request, noise).numpy()
        if all((it > 1).all() for it in gaps):
            return noise, answer
    return None, None


@torch.inference_mode()
def test_likelihood_replays_the_references_tokens():
    search = Search(
        random_model(width=12, relative=[0], action_dim=2), SearchSettings(20, 4), "cpu"
    )
    request = search.program.request(search.example(4))
    expected = search.program(request, search.noise)
    np.testing.assert_allclose(search.backend(request, search.noise)[0], expected[0], atol=1e-3)


@pytest.mark.parametrize("model", ["pendulum", "arm", "hopper"])
@torch.inference_mode()
def test_hypotheses_that_share_a_prefix_keep_their_own_scores(model):
    """In a trained model's beam, most hypotheses differ only in their reward tokens."""
    search = Search(load_model(model), SearchSettings(horizon=3), "cpu")
    request = search.program.request(search.example(4))
    expected = search.program(request, search.noise)[:, -1]
    np.testing.assert_allclose(search.backend(request, search.noise)[:, -1], expected, atol=1e-3)


@pytest.mark.parametrize("name", instruction_sets())
@torch.inference_mode()
def test_the_protected_beam_steps_once_though_it_is_kept_in_two_tiles(name):
    search = Search(random_model(width=12), SearchSettings(40, 4, "reward", caution=0), "cpu")
    for seed in range(10):
        request = search.program.request(search.example(4, seed))
        noise, expected = reference(search, request)
        found = NativeBackend(search.program, name)(request, noise)
        np.testing.assert_allclose(found[:, -1], expected[:, -1], atol=1e-3)


def test_it_is_the_default_and_a_request_of_another_size_never_reaches_it():
    search = Search(random_model(width=8), SearchSettings(4, 2, "reward"), "cpu")
    assert search.backend.name == f"native {instruction_sets()[0]}"
    request = search.program.request(search.example(0))
    for arguments in ((request[1:], search.noise), (request, search.noise[1:])):
        with pytest.raises(ValueError, match="another shape"):
            search.backend(*arguments)
