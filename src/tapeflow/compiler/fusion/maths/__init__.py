"""The elementwise operations, written once for the vectors of every code generator."""
