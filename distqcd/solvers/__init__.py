"""Krylov methods that know no physics."""
