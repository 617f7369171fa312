"""Hybrid Monte Carlo: the terms of the action, integrators, and chains that resume."""
