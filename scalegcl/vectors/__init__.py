"""The parts that a vector is put together from, and the model that stores them."""
