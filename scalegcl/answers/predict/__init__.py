"""`scalegcl predict`: a linear model and boosted trees, on the vectors, the table and the neighbours."""
