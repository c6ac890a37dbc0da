"""The encoder, and one file for each training method. `registry` lists them."""
