"""Alerts: the conditions, and telling of each episode once."""
