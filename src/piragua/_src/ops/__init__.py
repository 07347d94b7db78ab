"""Every op, a module for each family. A module's `__all__` lists what it makes public.

A family imports only from simpler ones, since gradients and compositions are written in ops.
"""
