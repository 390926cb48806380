"""The search under the models that read tokens, on untrained models."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from toys import token_model as random_model

from beamplan_ros import SearchSettings, beam_search
from beamplan_ros.errors import InputError
from beamplan_ros.models.rollouts import Options
from beamplan_ros.models.token_model import TokenModel, TokenRollouts
from beamplan_ros.search.backends.recording import record
from beamplan_ros.search.benchmark import log_prob_error
from beamplan_ros.search.plan import Limits
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.search import Search

OBJECTIVES = ["likelihood", "reward", "goal"]
kinds = pytest.mark.parametrize("kind", ["compact", "gpt"])
objectives = pytest.mark.parametrize("objective", OBJECTIVES)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@cache
def model_of(kind):
    return random_model(kind, 2, 2, bins=11, context_size=3, width=16)


def context_of(search, situation):
    return search.model.context_of(situation.state, situation.history, 3)


def search_of(kind, objective, device="cpu", precision="fp32", **limits):
    return Search(
        model_of(kind), SearchSettings(6, 4, objective, 3, precision), device, 0, Limits(**limits)
    )


@kinds
@objectives
@torch.inference_mode()
def test_the_fast_search_finds_the_plain_searchs_beams(kind, objective):
    search = search_of(kind, objective, delay_steps=1)
    plain = SearchProgram(search.model, search.settings, Limits(delay_steps=1))
    plain.rollouts = TokenRollouts(search.model, search.model.new_plain_decoder(3), Options(12, 3))
    for length in range(3):
        request = search.program.request(search.example(length, seed=length))
        torch.testing.assert_close(
            search.program(request, search.noise),
            plain(request, search.noise),
            atol=1e-3,
            rtol=1e-4,
        )


@objectives
def test_a_recorded_search_plans_as_the_plain_one_does_with_no_blanks_in_its_past(objective):
    search = search_of("compact", objective, delay_steps=1)
    assert search.warnings == []
    for length in range(4):
        situation = search.example(length, seed=length)
        score, request = search.plan(situation).score, search.program.request(situation)
        context = torch.from_numpy(context_of(search, situation))
        unpadded = torch.cat([request[: search.program.requests.fixed_size + 4], context])
        assert score == pytest.approx(search.program(unpadded, search.noise)[0, -1], abs=1e-4)


def test_a_recording_that_is_let_go_frees_its_memory():
    held = [torch.ones(3)]
    storage = StorageWeakRef(held[0].untyped_storage())
    replay = record(lambda request, noise: request + noise * held[0], torch.ones(3), torch.ones(3))
    held.clear()
    assert replay(torch.zeros(3), torch.ones(3)).tolist() == [1, 1, 1]
    assert not storage.expired()
    del replay
    assert storage.expired()


def test_a_recording_that_disagrees_is_dropped_with_a_warning(monkeypatch):
    good = search_of("compact", "reward")
    monkeypatch.setattr(
        "beamplan_ros.search.backends.on_torch.record",
        lambda program, *first: lambda *_: program(*first),
    )
    search = search_of("compact", "reward")
    assert "without a recorded graph" in search.warnings[0]
    assert search.plan(search.example(2)).score == good.plan(good.example(2)).score


@kinds
def test_likelihood_is_the_bare_beam_search(kind):
    search = search_of(kind, "likelihood")
    model, situation = search.model, search.example(2)
    context = torch.from_numpy(context_of(search, situation))
    tokens, scores = beam_search(
        model.next_log_probs, context, length=22, beam_width=6, transition_size=6, context_size=3
    )
    best = model.tokenizer.decode(torch.cat([context[-2:], tokens[0]]).view(4, 6).numpy())
    plan = search.plan(situation)
    assert plan.score == pytest.approx(scores[0], abs=1e-3)
    np.testing.assert_array_equal(plan.actions, best[:, 2:4])
    np.testing.assert_array_equal(plan.states[1:], best[1:, :2])
    np.testing.assert_array_equal(plan.rewards, best[:, 4])


@objectives
def test_actions_stay_in_their_range_but_committed_ones_are_kept(objective):
    limits = (np.array([-0.3, 0.5]), np.array([0.3, np.inf]))
    search = search_of("compact", objective, action_range=limits, delay_steps=1)
    plans = [
        search.plan(replace(search.example(2), committed=[committed]))
        for committed in ([1, -1], [-1, 0])
    ]
    assert plans[0].action.tolist() == [1, -1]
    assert plans[0].score != plans[1].score
    assert all(((limits[0] <= p.actions[1:]) & (p.actions[1:] <= limits[1])).all() for p in plans)


class Fixed(TokenModel):
    """Each of its tokens has these probabilities."""

    def __init__(self, *probabilities):
        like = random_model("gpt", 1, 1, bins=len(probabilities))
        super().__init__(like.info, like.tokenizer)
        self.row = torch.tensor(probabilities).log()

    def next_log_probs(self, tokens):
        return self.row.repeat(len(tokens), 1)

    def proposals(self, low=-1.0, high=1.0):
        """Return the tokens that it proposes under evenly spaced noise."""
        rollouts = self.rollouts(Options(100, 2))
        window = self.window_of(np.zeros(1), [], np.zeros(1), 2)
        rollouts.start(torch.tensor(window).float(), lambda *given: given[-1].clamp(low, high))
        noise = torch.linspace(0, 0.999, 100)[:, None]
        return rollouts.encode(rollouts.propose(torch.zeros(100).long(), noise)[0])[0]


def test_proposals_follow_the_likely_tokens_and_skip_the_unlikely():
    drawn = Fixed(0.007, 0.7395, 0.2465, 0.007).proposals()
    assert drawn.bincount(minlength=4).tolist() == pytest.approx([0, 75, 25, 0], abs=1)
    assert set(drawn.tolist()) == {1, 2}


@pytest.mark.parametrize("limits", [(-0.5, 0.5), (0.1, 0.2)], ids=["one bin", "none"])
def test_the_limits_and_the_filter_never_mask_every_token(limits):
    assert (Fixed(1.0, 1e-44, 0.0).proposals(*limits) == 1).all()


@pytest.mark.parametrize(
    ("end_logit", "score"), [(-50, 0.15 * (1 + 0.99) + 0.85 * (1 + 0.99 + 0.99**2)), (50, 1)]
)
@torch.no_grad()
def test_reward_is_discounted_and_stops_at_an_episodes_end(end_logit, score):
    model = random_model(width=8, bins=2)
    model.end_head.bias.fill_(end_logit)
    model.outcome_heads.bias[:, 1] = 50  # Each reward and each reward-to-go is 1.
    model.action_heads.bias[:, 1] = 50
    search = Search(model, SearchSettings(4, 2, "reward"))
    assert search.plan(search.example(0)).score == pytest.approx(score, abs=1e-5)


@kinds
@torch.no_grad()
def test_surprise_is_the_states_negative_log_probability(kind):
    search = search_of(kind, "likelihood")
    context = torch.from_numpy(context_of(search, search.example(2))).long()
    log_probs = [search.model.next_log_probs(context[None, :i])[0, context[i]] for i in (12, 13)]
    assert search.surprise(search.example(2)) == pytest.approx(-sum(log_probs).item() / 2, abs=1e-4)
    assert search.surprise(search.example(0)) is None


@kinds
@pytest.mark.parametrize("in_c", [True, False], ids=["fastest", "on torch"])
def test_bf16_is_close_and_off_by_default(kind, in_c, monkeypatch):
    if not in_c:
        monkeypatch.setattr("beamplan_ros.search.backends.decoders.instruction_sets", lambda _: [])
    rounded = search_of(kind, "reward", precision="bf16")
    assert 1e-4 < log_prob_error(rounded, rounded.model) < 0.2
    exact = Search(model_of(kind), SearchSettings(2, 2, context_size=3), "cpu")
    assert log_prob_error(exact, exact.model) < 1e-4


def test_a_search_too_large_for_memory_is_refused_before_it_allocates():
    with pytest.raises(InputError, match=r"needs about .* GiB.*narrower beam"):
        Search(random_model("gpt", 39, 28, width=128), SearchSettings(100_000, 1000, "reward"))


@needs_gpu
@kinds
@objectives
@torch.inference_mode()
def test_a_cuda_graph_finds_the_cpus_plan(kind, objective):
    gpu, cpu = search_of(kind, objective, "cuda"), search_of(kind, objective)
    assert gpu.warnings == []
    for length in range(3):
        situation = gpu.example(length, seed=7)
        plan = gpu.plan(situation)
        assert plan.score == pytest.approx(
            cpu.program(cpu.program.request(situation), gpu.noise.cpu())[0, -1], abs=1e-3
        )
