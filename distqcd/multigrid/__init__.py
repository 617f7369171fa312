"""Adaptive aggregation multigrid for Wilson-type quarks of one flavour."""
