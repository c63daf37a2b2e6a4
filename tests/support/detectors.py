"""Runs one layer on chosen values, since noise makes no sensible boxes."""

import numpy as np

from support.parity import assert_agree, one_layer


def lone_layer(type, fields, shapes, tops=None):
    return one_layer(type, shapes, fields, tops or ["y"])


def agreed(nets, type, fields, inputs, tops=None, **options):
    found = assert_agree(nets, type, inputs, fields, tops or ["y"], **options)
    return [found[name] for name in tops] if tops else found["y"]


def block(name, **fields):
    """A parameter block. Lists repeat their field, and None leaves it out."""
    entries = (
        f"{key}: {str(one).lower() if isinstance(one, bool) else one}"
        for key, value in fields.items()
        for one in (value if isinstance(value, list) else [value])
        if one is not None
    )
    return f"{name} {{ {' '.join(entries)} }}"


def random_boxes(random, count, spread=0.3):
    corners = random.uniform(0, 1 - spread, (count, 2))
    return np.hstack([corners, corners + random.uniform(0.05, spread, (count, 2))])
