"""From the module tree to source text, a manifest and the output folder."""
