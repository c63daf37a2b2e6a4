"""A converted model in this process: loading it, probing it and writing it back."""
