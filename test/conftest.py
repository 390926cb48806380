import os
import shutil

from hypothesis import settings

# The tensors here are tiny, and tests share two cores with the nodes that they start.
os.environ["OMP_NUM_THREADS"] = "1"
# Triton reads this when it is imported, as torch's optimisers may do before any test of ours.
os.environ.setdefault("TRITON_INTERPRET", "0" if shutil.which("nvidia-smi") else "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
