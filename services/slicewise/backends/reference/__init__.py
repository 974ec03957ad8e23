"""Kernels in plain torch, for any device.

They are also the specification of the tuned kernels, whose tests compare with them.
"""
