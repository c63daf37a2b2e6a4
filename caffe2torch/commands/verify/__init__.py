"""Layer-by-layer comparison of an emitted model with an oracle."""
