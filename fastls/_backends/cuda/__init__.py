"""Host code for the CUDA C++ in kernels/."""
