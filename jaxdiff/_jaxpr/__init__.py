"""The only code that reads a jaxpr or uses an unstable part of JAX.

It may change the speed, never the answer: each fast path lists what it knows, and all else takes the plain one.
"""
