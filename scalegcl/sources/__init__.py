"""Where graphs come from. Each source only yields edges and rows to the builder."""
