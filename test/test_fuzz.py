"""A short, seeded run of benchmarks/fuzz.py."""

import runpy
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest

FUZZ = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks/fuzz.py"))
INPUTS = {"expressions": 5000, "fields": 5000, "model_header": 1500, "mcap": 300}


@pytest.mark.parametrize("target", FUZZ["TARGETS"])
def test_a_parser_accepts_or_refuses_whatever_it_is_given(target):
    with closing(FUZZ["outcomes"](target, seed=0)) as outcomes:
        examples = {outcome: given for given, outcome in islice(outcomes, INPUTS[target])}
    assert set(examples) == {"accepted", "refused"}, examples
