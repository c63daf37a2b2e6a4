"""The steps of a conversion that serve training. They need no torch."""
