"""Tracer, renderer, cache and launch: the only code that imports CuPy or calls a compiler."""
