"""Torch code that is copied, definition by definition, into the files that use it.

So a definition may use only torch, the standard library and other definitions here,
top-level names are unique across the package, and constructor defaults are literals.
"""
