"""From the flat graph to a tree of modules: units, blocks, stages, and their names."""
