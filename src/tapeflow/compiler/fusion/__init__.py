"""From a graph to stages, each of which a backend makes one kernel of. Every backend shares it."""
