"""The CUDA engine: kernels in .cu files, and their CuPy launchers. Only `availability` imports without CuPy."""
