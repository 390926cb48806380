"""The plot of the losses, and the report of `beamplan check`."""
