"""`make client`: generates files from the operations, for code that must not import torch.

`catalogue.json` gives the command line and the console their fields. `types.py` and
`operations.py` give the client its typed methods and results. A test checks that all three are
up to date.
"""
