"""How kernels are compiled, cached and run on threads, and the SIMD vector types that they are written in."""
