"""`scalegcl recommend`: candidates from the graph, and a ranker that learns from its own edges."""
