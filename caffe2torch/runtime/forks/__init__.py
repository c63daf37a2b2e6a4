"""The modules of each fork's layers."""
