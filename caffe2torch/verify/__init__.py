"""Layer-by-layer comparison of an emitted model with a source of truth."""
