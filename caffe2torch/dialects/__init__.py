"""Forks give different meanings to the same text. This decides which one holds."""
