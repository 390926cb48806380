"""Message fields to vectors and back: one way for bags and for live topics."""
