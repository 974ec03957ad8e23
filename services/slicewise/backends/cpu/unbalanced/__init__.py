"""Transport between presorted points whose weights change from call to call.

`presorted_pair` implements the interfaces of `backends.presorted` with the other modules' kernels.
A vector over both measures has x's entries, then y's from `y_start`, each padded to LANES.
"""
