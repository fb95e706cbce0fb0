"""The generators, which write each stage as a compute shader in WGSL."""
