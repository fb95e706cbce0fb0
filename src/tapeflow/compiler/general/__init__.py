"""General plans, each of which serves many shapes: see docs/changing-shapes.md."""
