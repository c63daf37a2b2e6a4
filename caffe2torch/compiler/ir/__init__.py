"""The IR: a graph in torch's terms, its expressions, and the modules it may use."""
