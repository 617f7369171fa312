"""Fields, layouts, precisions, BLAS, random numbers, and stencils with their halos."""
