"""Live sources: one loop, and a module for each scheduler."""
