"""A job, its folder, and the stages that fill it."""
