"""A file saved by any release must keep giving the answers and the plans that it gave then."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.models.compact import PlainCompactDecoder
from beamplan_ros.models.info import read_info

FORMATS = Path(__file__).parents[1] / "formats"
FILES = ["compact-v1", "gpt-v1"]


@torch.no_grad()
def answers(model):
    tokens = torch.arange(3 * model.layout.size)[None] * 3 % model.info.bins
    log_probs = [model.next_log_probs(tokens[:, :length]) for length in range(1, tokens.shape[1])]
    drift = model.drift_net(model.scaled(tokens[:, : model.layout.state_dim]))
    ending = model.end_probability(tokens[:, :-2]).log()
    return torch.cat([part.flatten() for part in (*log_probs, drift, ending)]).tolist()


@torch.no_grad()
def answers_in_numbers(model):
    """Each network's numbers, and every token's log-probabilities through two transitions."""
    info, window = model.info, model.window
    states = np.linspace(info.state_min, info.state_max, 40)[None, 18 : 19 + window.past]
    commands = np.linspace(info.action_min, info.action_max, 40)[None, 18 : 18 + window.past]
    row = torch.from_numpy(window.build(states, commands, np.array([window.past])))
    command, policy = window.last_command(row), model.policy
    normal = policy.normal(policy.hidden(row))
    parts = [model.dynamics(row, command), model.outcome(row, command), *normal]
    parts += [model.expected_error(row, command)] if model.error_net else []
    decoder = PlainCompactDecoder(model, row[0], info.context_size)
    for place in range(2 * model.layout.size):
        parts.append(decoder.log_probs().clamp(min=-20))
        decoder.append(torch.tensor([place % 3]))
    return torch.cat([part.flatten() for part in parts]).tolist()


def plans(path, objective):
    info = read_info(path)
    planner = Planner.load(path, SearchSettings(8, 3, objective, info.context_size), "cpu")
    *states, goal = np.linspace(info.state_min, info.state_max, 7)[[1, 2, 4, 3, 5]]
    made = [
        planner.step(state, 0.5, goal=list(goal) if objective == "goal" else None)
        for state in states
    ]
    return [np.r_[it.states.flat, it.actions.flat, it.rewards, it.score].tolist() for it in made]


@pytest.mark.parametrize("name", FILES)
def test_a_released_file_opens_whole(name):
    path = FORMATS / f"{name}.safetensors"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert answers(load_model(path)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["compact-v2", "compact-v2-deep", "compact-v3"])
def test_a_model_of_numbers_opens_whole_and_predicts_as_it_did(name):
    path = FORMATS / f"{name}.safetensors"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert answers_in_numbers(load_model(path)) == pytest.approx(expected, abs=1e-4, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "objective"),
    [
        (it.stem[:-6], key)
        for it in FORMATS.glob("*-plans.json")
        for key in json.loads(it.read_text())
    ],
)
def test_a_file_plans_as_it_did_when_it_was_released(name, objective):
    expected = json.loads((FORMATS / f"{name}-plans.json").read_text())[objective]
    found = plans(FORMATS / f"{name}.safetensors", objective)
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-4)
