"""Quark operators."""
