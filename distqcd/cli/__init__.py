"""Commands and job files."""
