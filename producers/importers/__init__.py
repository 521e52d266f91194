"""Readers of history files. Each format is one module."""
