"""Rank grid, transports and global sums: the only code that imports mpi4py."""
