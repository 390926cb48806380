"""The search in a process of its own, so that it can hang or die and the node go on."""
