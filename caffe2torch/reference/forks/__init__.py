"""The formulas of each fork's layers."""
