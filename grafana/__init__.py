"""Grafana's dashboards, as code over the public views."""
