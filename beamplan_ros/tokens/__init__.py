"""How transitions become tokens: their layout, the bins and the rolling window."""
