import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from beamplan_ros import beam_search
from beamplan_ros.search.ranking import best_entries


def table_model(bins, seed, levels):
    """Depends on every token of the window and on its place. Few `levels` make many ties."""
    table = torch.randint(levels, (101, bins), generator=torch.Generator().manual_seed(seed))

    def next_log_probs(tokens):
        key = ((tokens + 1) * torch.arange(1, tokens.shape[1] + 1) ** 2).sum(dim=1)
        return -table[key % 101] / 8  # Exact in floating point, so that ties are real.

    return next_log_probs


def ask(model, tokens, size, context_size):
    while len(tokens) > size * context_size:
        tokens = tokens[size:]
    return model(torch.tensor([tokens], dtype=torch.long))[0].tolist()


problems = given(
    bins=st.integers(2, 4),
    context=st.lists(st.integers(0, 1), max_size=12),
    size=st.integers(1, 3),
    context_size=st.integers(1, 3),
    seed=st.integers(0, 1000),
    data=st.data(),
)


def search(model, context, length, width, size, context_size):
    tokens, scores = beam_search(
        model,
        torch.tensor(context),
        length=length,
        beam_width=width,
        transition_size=size,
        context_size=context_size,
    )
    return list(zip(tokens.tolist(), scores.tolist(), strict=True))


@problems
def test_it_equals_listing_and_sorting(bins, context, size, context_size, seed, data):
    model = table_model(bins, seed, levels=data.draw(st.sampled_from([3, 1000])))
    length, width = data.draw(st.integers(1, 8)), data.draw(st.integers(1, 12))
    beams = [([], 0.0)]
    for _ in range(length):
        extended = [
            ([*tokens, token], score + log_prob)
            for tokens, score in beams
            for token, log_prob in enumerate(ask(model, context + tokens, size, context_size))
        ]
        beams = sorted(extended, key=lambda beam: -beam[1])[:width]
    assert search(model, context, length, width, size, context_size) == beams


@problems
def test_a_wide_enough_beam_is_exhaustive(bins, context, size, context_size, seed, data):
    model, length = table_model(bins, seed, levels=1000), data.draw(st.integers(1, 3))
    everything = {
        tokens: sum(
            ask(model, [*context, *tokens[:step]], size, context_size)[token]
            for step, token in enumerate(tokens)
        )
        for tokens in itertools.product(range(bins), repeat=length)
    }
    found = search(model, context, length, bins**length, size, context_size)
    assert {tuple(tokens): score for tokens, score in found} == everything
    assert [score for _, score in found] == sorted(everything.values(), reverse=True)


def test_hoppers_shape_keeps_100_then_256_distinct_beams_inside_five_transitions():
    model, shapes = table_model(100, seed=0, levels=1000), []

    def watched(tokens):
        shapes.append(tokens.shape)
        return model(tokens)

    context = torch.zeros(4 * 16, dtype=torch.long)
    tokens, _ = beam_search(
        watched, context, length=160, beam_width=256, transition_size=16, context_size=5
    )
    assert [rows for rows, _ in shapes] == [1, 100, *[256] * 158]
    assert [length for _, length in shapes] == [64, *[*range(65, 81)] * 10][:160]
    assert tokens.unique(dim=0).shape == (256, 160)


@given(st.lists(st.sampled_from([-torch.inf, -1.0, 0.0, 2.0]), min_size=1), st.integers(1, 12))
def test_the_cpus_ranking_equals_a_stable_sort(scores, count):
    expected = sorted(range(len(scores)), key=lambda index: -scores[index])[:count]
    assert best_entries(torch.tensor([scores]), count)[2].tolist() == expected


@pytest.mark.parametrize(
    ("answer", "message"), [(torch.full((1, 3), torch.nan), "NaN"), (torch.zeros(3), r"\[1, V\]")]
)
def test_a_broken_model_is_named(answer, message):
    with pytest.raises(ValueError, match=message):
        beam_search(lambda tokens: answer, torch.tensor([0]), length=2, transition_size=1)
