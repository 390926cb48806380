"""A file saved by any release must keep giving the answers that it gave then."""

import json
from pathlib import Path

import pytest
import torch

from beamplan_ros.models.checkpoint import KINDS, load_model
from beamplan_ros.models.info import FORMAT_VERSION

FORMATS = Path(__file__).parent / "formats"


@torch.no_grad()
def answers(model):
    tokens = torch.arange(3 * model.layout.size)[None] * 3 % model.info.bins
    log_probs = [model.next_log_probs(tokens[:, :length]) for length in range(1, tokens.shape[1])]
    drift = model.drift_net(model.scaled(tokens[:, : model.layout.state_dim]))
    ending = model.end_probability(tokens[:, :-2]).log()
    return torch.cat([part.flatten() for part in (*log_probs, drift, ending)]).tolist()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", KINDS)
def test_a_released_file_opens_whole(kind, version):
    path = FORMATS / f"{kind}-v{version}.safetensors"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert answers(load_model(path)) == pytest.approx(expected, abs=1e-4)
