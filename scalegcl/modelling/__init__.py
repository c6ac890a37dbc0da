"""Building, training and scoring a run's model, on any number of workers."""
