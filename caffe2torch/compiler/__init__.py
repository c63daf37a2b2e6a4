"""From a net to PyTorch source. `pipeline.py` runs the stages; none imports torch."""
