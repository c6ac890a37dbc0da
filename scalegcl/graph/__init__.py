"""The on-disk graph store, and building it in bounded memory."""
