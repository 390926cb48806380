"""The `beamplan` command."""
