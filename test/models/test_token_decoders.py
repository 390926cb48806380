"""Every fast decoder against the plain `forward`."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import random_tokens, token_model

from beamplan_ros.models.gpt_decoder import FixedShapeDecoder
from beamplan_ros.models.laplace import BinLaplace
from beamplan_ros.models.rollouts import Options
from beamplan_ros.search.backends.decoders import fastest_rollouts
from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.backends.native_gpt import NativeGptDecoder

MAX_ROWS, STATES = 20, 4
VARIANTS = ["compact", "compact with memory", "gpt"]
VARIANTS += [f"gpt {width} {name}" for name in instruction_sets() for width in (12, 16, 48, 64)]
VARIANTS += [f"gpt {it} {name} winograd" for name in instruction_sets()[:1] for it in (12, 16, 128)]


@cache
def model_of(variant):
    sizes = {"memory": 3} if "memory" in variant else {}
    sizes["width"] = int(variant.split()[1]) if variant.startswith("gpt ") else 16
    return token_model(variant.split()[0], STATES, 2, bins=7, context_size=4, **sizes)


def decoder_of(variant, context_size):
    if variant == "gpt":
        return FixedShapeDecoder(model_of(variant), MAX_ROWS, context_size)
    if variant.startswith("gpt"):
        name, by_winograd = variant.split()[2], "winograd" in variant
        return NativeGptDecoder(model_of(variant), MAX_ROWS, context_size, name, by_winograd)
    return model_of(variant).new_decoder(context_size)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=15)
@given(
    length=st.integers(1, 40),
    context_size=st.integers(1, 4),
    random=st.randoms(use_true_random=True),
)
@torch.no_grad()
def test_it_gives_the_plain_log_probabilities(variant, length, context_size, random):
    """Across slides, short contexts, blanks, reordered rows, and tokens that nobody asked about."""
    model, context_size = model_of(variant), max(context_size, 1 if "gpt" in variant else 2)
    layout, blank = model.layout, model.tokenizer.blank
    fast, plain = decoder_of(variant, context_size), model.new_plain_decoder(context_size)
    fast.start(random_tokens(model, 9))  # An earlier plan must leave nothing behind.
    for decoder in (fast, plain):
        decoder.start(random_tokens(model, length, seed=length))
    promised = False
    for _ in range(3 * layout.size):
        slot = plain.window.shape[1] % layout.size
        promised &= slot > layout.reward_slot
        if slot == layout.reward_slot and (promised := random.random() < 0.5):
            fast.expect_blanks(2)
        for _ in range(2):
            if random.random() < 0.6:
                assert_close(fast.log_probs(), plain.log_probs())
            if slot == layout.reward_slot:
                assert_close(fast.end_probability().log(), plain.end_probability().log())
            if random.random() < 0.5:
                rows = random.choices(range(len(plain.window)), k=random.randint(1, MAX_ROWS))
                fast.select(torch.tensor(rows))
                plain.select(torch.tensor(rows))
        if slot == 0 and random.random() < 0.5:
            assert fast.append_likeliest_state(STATES).equal(plain.append_likeliest_state(STATES))
        else:
            choices = [blank] if promised else [0, 3, blank if slot >= layout.reward_slot else 6]
            tokens = torch.tensor(random.choices(choices, k=len(plain.window)))
            fast.append(tokens)
            plain.append(tokens)


@pytest.mark.parametrize("variant", VARIANTS[:3])
@torch.no_grad()
def test_the_reward_to_go_is_never_an_input_and_the_rest_of_the_window_is(variant):
    model = model_of(variant)
    size = model.layout.size
    tokens = random_tokens(model, 1, 3 * size)
    for position in range(3 * size):
        changed = tokens.clone()
        changed[0, position] = (tokens[0, position] + 3) % 7
        same = model.next_log_probs(changed).equal(model.next_log_probs(tokens))
        assert same == (position % size == model.layout.value_slot)


@pytest.mark.parametrize("variant", VARIANTS[:3])
@torch.no_grad()
def test_only_real_bins_can_be_predicted(variant):
    """There is no stop token or blank among the outputs, to be decoded as a command."""
    model = model_of(variant)
    for length in range(1, 2 * model.layout.size):
        log_probs = model.next_log_probs(random_tokens(model, 3, length))
        assert log_probs.shape == (3, model.info.bins)
        assert_close(log_probs.logsumexp(dim=1), torch.zeros(3))


@given(peak=st.floats(0, 99, width=32), sharpness=st.floats(0.01, 6))
def test_the_closed_form_equals_a_softmax(peak, sharpness):
    peaked = BinLaplace(torch.tensor([[peak]]), torch.tensor([[sharpness]]), bins=100)
    expected = (-sharpness * (torch.arange(100) - peak).abs()).log_softmax(dim=0)
    torch.testing.assert_close(
        peaked.log_prob(torch.arange(100))[0], expected, atol=1e-4, rtol=1e-6
    )
    assert_close(expected[peaked.likeliest().item()], expected.max())


def test_a_gpt_with_other_heads_never_reaches_the_c_layers():
    model = token_model("gpt", 2, 2, bins=7, width=16, heads=2)
    assert type(fastest_rollouts(model, Options(MAX_ROWS, 2)).tokens) is FixedShapeDecoder
    with pytest.raises(ValueError, match="four heads"):
        NativeGptDecoder(model, MAX_ROWS, 2, "baseline")


@pytest.mark.skipif(not instruction_sets(), reason="there was no C compiler")
@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=MAX_ROWS))
@torch.no_grad()
def test_rows_share_the_work_for_exactly_as_long_as_they_agree(rows):
    decoder = decoder_of("gpt 16 baseline", 2)
    decoder.start(torch.tensor([5]))
    decoder.select(torch.zeros(len(rows), dtype=torch.long))
    for tokens in torch.tensor(rows).T:
        decoder.append(tokens)
    decoder.logits()
    assert decoder._rows.slots_in_use == len({row[:end] for row in rows for end in range(4)})


@pytest.mark.skipif(not instruction_sets(), reason="there was no C compiler")
@torch.no_grad()
def test_threads_give_the_same_result_as_one(monkeypatch):
    model, found = model_of("gpt"), []
    for threads in (1, 3):
        monkeypatch.setattr("beamplan_ros.search.backends.native_gpt._WORTH_A_THREAD", 1)
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        decoder = NativeGptDecoder(model, 300, 2, instruction_sets()[0])
        decoder.start(random_tokens(model, 8))
        decoder.select(torch.zeros(300, dtype=torch.long))
        for tokens in random_tokens(model, 9, 300):
            decoder.append(tokens)
        found.append(decoder.logits())
    assert found[0].equal(found[1])
