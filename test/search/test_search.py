"""The search, under every kind of model."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import random_model, token_model

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.search.backends.on_torch import TorchBackend
from beamplan_ros.search.benchmark import log_prob_error, search_error
from beamplan_ros.search.device import choose_device
from beamplan_ros.search.plan import Limits, Situation
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import OBJECTIVES

SCENE = {
    "cost": "path_remaining(state_0, state_1) + path_distance(state_0, state_1) * pace",
    "constraints": ["clearance(state_0, state_1) > 0.01"],
    "variables": {"pace": 2.0},
}
objectives = pytest.mark.parametrize("objective", OBJECTIVES)


kinds = pytest.mark.parametrize("kind", ["compact", "gpt", "format 1"])


def search_of(objective, device="cpu", limits=Limits(), kind="compact", **changes):  # noqa: B008
    if kind == "compact":
        model = random_model(action_dim=2, relative=[1], width=12, memory=1)
    else:
        model = token_model("gpt" if kind == "gpt" else "compact", 3, 2, bins=41)
    chosen = {"beam_width": 8, "horizon": 4, "objective": objective, "cost": "state_0", **changes}
    return Search(model, SearchSettings(**chosen), device, limits=limits)


@settings(max_examples=15)
@given(
    st.sampled_from([0, 1, 4]), st.integers(2, 5), st.sets(st.integers(0, 1)), st.integers(0, 99)
)
def test_the_decoder_equals_the_training_pass(memory, context_size, relative, seed):
    model = random_model(action_dim=2, relative=relative, width=12, memory=memory, seed=seed)
    search = Search(model, SearchSettings(2, 2, context_size=context_size), "cpu")
    assert log_prob_error(search, model) < 1e-4


@kinds
@objectives
@pytest.mark.parametrize("scene", [{}, SCENE])
@torch.inference_mode()
def test_it_runs_on_the_meta_device_and_so_reads_nothing_back(kind, objective, scene):
    limits = Limits(delay_steps=1, limits_rate=bool(scene))
    search = search_of(objective, limits=limits, kind=kind, horizon=2, stride=2, **scene)
    request = search.program.request(search.example(4))
    program = SearchProgram(
        search.model.for_planning(torch.device("meta")), search.settings, limits
    )
    answer = program(request.to("meta"), search.noise.to("meta"))
    assert answer.shape == search.program(request, search.noise).shape


@objectives
def test_without_a_compiler_a_trace_finds_the_same_plan(objective, monkeypatch):
    usual = search_of(objective, **SCENE)
    monkeypatch.setattr("beamplan_ros.search.search.instruction_sets", list)
    traced = search_of(objective, **SCENE)
    assert isinstance(traced.backend, TorchBackend) and traced.backend.name == "torch trace"
    situation = usual.example(2, seed=3)
    assert traced.plan(situation).score == pytest.approx(usual.plan(situation).score, abs=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@objectives
@torch.inference_mode()
def test_a_cuda_graph_finds_the_cpus_plan(objective):
    gpu, cpu = search_of(objective, "cuda", **SCENE), search_of(objective, **SCENE)
    assert gpu.backend.name == "CUDA graph"
    request = cpu.program.request(cpu.example(2, seed=7))
    found, expected = gpu.backend(request, gpu.noise), cpu.program(request, gpu.noise.cpu())
    assert found[0, -1] == pytest.approx(expected[0, -1], abs=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_dropping_one_cuda_graph_leaves_another_whole():
    dropped, kept = (search_of("reward", "cuda", kind="gpt") for _ in range(2))
    before = kept.plan(kept.example(2))
    del dropped
    gc.collect()
    torch.cuda.empty_cache()
    kept.reseed()
    assert kept.plan(kept.example(2)).score == before.score


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
def test_auto_takes_the_cpu_with_a_warning_where_the_gpu_does_not_work(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.warns(RuntimeWarning, match="the GPU cannot be used"):
        assert Planner.load("pendulum").step([1, 0, 0]).action.shape == (1,)
    with pytest.warns(RuntimeWarning, match="the GPU cannot be used"):
        assert choose_device("auto").type == "cpu"


@kinds
@objectives
def test_the_range_the_rate_limit_and_the_committed_commands_hold_at_every_tick(kind, objective):
    limits = Limits(([-0.3] * 2, [0.2] * 2), delay_steps=1, limits_rate=True)
    search = search_of(objective, limits=limits, kind=kind, cost="action_0")
    for seed in range(5):
        situation = search.example(0, seed)
        plan = search.plan(replace(situation, committed=[np.zeros(2)], max_change=np.full(2, 0.05)))
        assert plan.action.tolist() == [0, 0]
        assert (plan.commands >= -0.3).all() and (plan.commands <= 0.2).all()
        assert 0 < np.abs(np.diff(plan.commands, axis=0)).max() <= 0.05 + 1e-6


@kinds
@pytest.mark.parametrize(("objective", "stride"), [("goal", 3), ("cost", 3), ("reward", 1)])
def test_a_step_holds_an_absolute_command_for_its_stride(kind, objective, stride):
    search = search_of(objective, kind=kind, stride=3)
    plan = search.plan(search.example(4))
    assert (plan.stride, len(plan.actions), len(plan.commands)) == (stride, 4, 4 * stride)
    assert (plan.commands[:, 0] == plan.actions[:, 0].repeat(stride)).all()


@kinds
def test_much_caution_is_imitation(kind):
    careful, alone = (search_of("reward", kind=kind, caution=1e6, beam_width=it) for it in (8, 1))
    situation = careful.example(4)
    assert careful.plan(situation).actions == pytest.approx(alone.plan(situation).actions, abs=1e-5)


@pytest.mark.parametrize(("tolerance", "reached"), [(0.2, True), ([0.2, 1, 0.01], False)])
def test_reached_follows_the_tolerance_of_each_named_value(tolerance, reached):
    plan = search_of("goal", goal_tolerance=tolerance).plan(
        Situation(np.zeros(3), goal=[0.1, None, 0.1])
    )
    assert plan.reached is reached


@kinds
@objectives
def test_a_constraint_holds_under_every_objective(kind, objective):
    search = search_of(objective, kind=kind, constraints=["abs(action_0) < 0.2"], beam_width=32)
    plan = search.plan(search.example(4))
    assert plan.feasible and (np.abs(plan.commands[:, 0]) <= 0.2 + 1e-6).all()


@objectives
def test_the_benchmark_notices_a_back_end_that_is_wrong(objective, monkeypatch):
    search = search_of(objective)
    assert search_error(search, search.model) < 1e-4
    kind, right = type(search.backend), type(search.backend).__call__
    monkeypatch.setattr(kind, "__call__", lambda *given: right(*given) * 1.01)
    assert search_error(search, search.model) > 1e-3
