"""Gauge fields: paths, field strength and the heatbath."""
