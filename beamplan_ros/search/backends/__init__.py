"""The ways to run a search's program: in C, as a CUDA graph, as a trace, or plainly."""
