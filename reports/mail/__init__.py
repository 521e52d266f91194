"""Summaries by mail: composing them, sending them, and knowing which are due."""
