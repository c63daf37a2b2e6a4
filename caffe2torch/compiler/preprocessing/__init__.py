"""How images go into a net, and what is made of its outputs. No torch here."""
