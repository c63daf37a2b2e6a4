"""Fields and shapes for property-based tests."""

from hypothesis import strategies as st

AXES = st.integers(-3, 3)
FLAGS = st.sampled_from(["true", "false"])
NUMBERS = st.sampled_from([0.5, -1, 0, 1, 2, -0.25, 10])


def shapes(fewest=1, most=4):
    return st.lists(st.integers(1, 4), min_size=fewest, max_size=most)


def block(name, always=None, **optional):
    """The text of a parameter block, with any choice of its optional fields."""

    def text(fields):
        parts = (f"{key}: {value}" for key, value in fields.items() if value != [])
        return f"{name} {{ {' '.join(parts)} }}"

    return st.fixed_dictionaries(always or {}, optional=optional).map(text)


def sides(low, high, axes=2):
    return st.tuples(*[st.integers(low, high)] * axes)


def h_w(**fields):
    """`h_w(pad=(1, 2))` is "pad_h: 1 pad_w: 2"."""
    return " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in fields.items())
