"""Where things go and what they will take, worked out from sizes alone."""
