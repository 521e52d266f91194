"""The live, read-only page."""
