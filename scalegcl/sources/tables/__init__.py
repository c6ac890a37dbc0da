"""A user's own graph: an edge table, and perhaps a node table and features, keyed by their ids."""
