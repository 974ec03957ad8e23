"""The operations, each in its own module. `registry` lists them."""
