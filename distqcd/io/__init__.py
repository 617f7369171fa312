"""Gauge files; one module per format."""
