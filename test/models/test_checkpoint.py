import errno
import json
import os

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from toys import random_model, token_model

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import load_model, save_model
from beamplan_ros.models.info import MAX_HEADER_BYTES


@pytest.fixture
def path(tmp_path):
    save_model(random_model(width=8), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, tensors=None, **fields):
    header = json.loads(load_model(path).info.to_header()["beamplan_ros"]) | fields
    contents = {name: tensor.clone() for name, tensor in load_file(path).items()} | (tensors or {})
    save_file(contents, path, {"beamplan_ros": json.dumps(header)})


@pytest.mark.parametrize(("kind", "version"), [("compact", 3), ("compact", 1), ("gpt", 3)])
def test_one_file_holds_the_weights_the_bins_and_the_description(kind, version, path):
    model = (token_model if version == 1 else random_model)(kind, width=8)
    save_model(model, path)
    loaded = load_model(path)
    assert loaded.info == model.info
    np.testing.assert_array_equal(loaded.tokenizer.edges, model.tokenizer.edges)
    np.testing.assert_array_equal(loaded.tokenizer.centres, model.tokenizer.centres)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded.info.format_version == version


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "a pickle": lambda path: torch.save({"weights": 1}, path),
    "someone else's": lambda path: save_file({"weight": torch.zeros(1)}, path),
    "NaN": lambda path: rewrite(path, {"weights.typical_action_change": torch.tensor([torch.nan])}),
    "too few bins": lambda path: rewrite(path, {"bins.edges": torch.zeros(6, 3)}),
    "unknown kind": lambda path: rewrite(path, kind="lstm"),
    "another width": lambda path: rewrite(path, architecture={"width": 16, "memory": 0}),
    "no profile": lambda path: rewrite(path, profile={}),
    "a vast width": lambda path: rewrite(path, architecture={"width": 10**6, "memory": 0}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_gets_one_message(damage, path):
    DAMAGE[damage](path)
    with pytest.raises(InputError, match=r"model\.safetensors' is corrupt"):
        load_model(path)


def test_a_missing_model_lists_the_shipped_ones():
    with pytest.raises(InputError, match=r"no model file 'pendulm'.*pendulum-random"):
        Planner.load("pendulm", SearchSettings())


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, format_version=99)
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        load_model(path)


def test_a_header_past_the_limit_is_refused_unread(path):
    with path.open("wb") as file:
        file.write((MAX_HEADER_BYTES + 1).to_bytes(8, "little"))
        file.truncate(2 * MAX_HEADER_BYTES)
    with pytest.raises(InputError, match="header of 16,777,217 bytes"):
        load_model(path)


def test_a_full_disk_is_reported_by_name_and_leaves_the_old_file_alone(path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match=r"No space left.*model\.safetensors'"):
        save_model(random_model(width=16), path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_any_damaged_byte_of_a_new_file_is_noticed(tmp_path):
    save_model(random_model(width=4, bins=4), path := tmp_path / "model")
    whole = path.read_bytes()
    header_end = 8 + int.from_bytes(whole[:8], "little")
    for at in (whole.index(b"0.99") + 3, *range(header_end, len(whole), 97)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(InputError, match="corrupt"):
            load_model(path)
