import os

from hypothesis import settings

# The tensors here are tiny, and tests share two cores with the nodes that they start.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
