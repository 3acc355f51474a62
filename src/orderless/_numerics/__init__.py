"""JIT support, register tiles, and the array kernels that several stages share."""
