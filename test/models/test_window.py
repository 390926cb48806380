import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from beamplan_ros.models.window import WindowLayout


@given(st.integers(0, 4), st.integers(1, 4), st.integers(0, 99))
def test_planning_lays_out_one_row_as_training_does_many(memory, known, seed):
    layout, random = WindowLayout(3, 2, memory, context_size=5), np.random.default_rng(seed)
    states, commands = random.normal(size=(5, 3)), random.normal(size=(4, 2))
    expected = layout.build(states[None], commands[None], np.array([known]))[0]
    found = layout.row([*states[: known + 1]], [*commands[:known]])
    np.testing.assert_array_equal(found.astype(np.float32), expected)
