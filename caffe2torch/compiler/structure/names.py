"""Every identifier in emitted code comes from here."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from caffe2torch.compiler.ir.library import BUILT_IN, Library

# Short enough that `local = self.attribute(` always fits on a line.
MAX_ATTRIBUTE = 40
MAX_LOCAL = 30

# The public attributes of nn.Sequential, and so of nn.Module; of emitted models; and of
# the GraphModule that tracing makes of one.
MODULE_ATTRIBUTES = frozenset(
    re.findall(
        r"\w+",
        """
        T_destination add_module append apply bfloat16 buffers call_super_init children
        compile cpu cuda double dump_patches eval extend extra_repr float forward
        get_buffer get_extra_state get_parameter get_submodule half insert ipu
        load_state_dict modules mtia named_buffers named_children named_modules
        named_parameters parameters pop register_backward_hook register_buffer
        register_forward_hook register_forward_pre_hook register_full_backward_hook
        register_full_backward_pre_hook register_load_state_dict_post_hook
        register_load_state_dict_pre_hook register_module register_parameter
        register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
        set_extra_state set_submodule share_memory state_dict to to_empty train training
        type xpu zero_grad input_names output_names
        add_submodule code delete_all_unused_submodules delete_submodule graph meta
        print_readable range_constraints recompile shape_env to_folder validate_inputs
        """,
    )
)
# Names that emitted code relies on, and those that linters call ambiguous.
_BUILTINS = ("self", "super", "range", "len", "int", "float", "l", "I", "O")
_FILE_WORDS = ("deploy", "iter", "model", "net", "test", "train", "val", "weights")
_TOKEN = re.compile(r"\d+x\d+|[A-Za-z]+\d*|\d+")


class Namespace:
    """Hands out valid identifiers, each once."""

    def __init__(
        self, reserved: Iterable[str], longest: int, separator: str = "_"
    ) -> None:
        self.reserved = frozenset([*keyword.kwlist, *reserved])
        self.taken = set(self.reserved)
        self.longest, self.separator = longest, separator
        self.repeats: Counter[str] = Counter()

    def claim(self, text: str, kind: str) -> str:
        """An identifier close to `text`. `kind` fills in where that is not enough."""
        name = stem = _shortened(identifier(text, kind), self.longest)
        if name in self.reserved:
            name = stem = f"{name}{self.separator}{kind}"[: self.longest]
        while name in self.taken:
            self.repeats[stem] += 1
            suffix = f"{self.separator}{self.repeats[stem] + 1}"
            name = stem[: self.longest - len(suffix)] + suffix
        self.taken.add(name)
        return name


def _shortened(name: str, longest: int) -> str:
    """Cut between words where possible."""
    if len(name) <= longest:
        return name
    return name[: longest + 1].rpartition("_")[0] or name[:longest]


def attribute_names() -> Namespace:
    return Namespace(MODULE_ATTRIBUTES, MAX_ATTRIBUTE)


def local_names(*reserved: str) -> Namespace:
    return Namespace([*_BUILTINS, *BUILT_IN.names, *reserved], MAX_LOCAL)


def class_names(library: Library) -> Namespace:
    return Namespace([*_BUILTINS, *library.names], MAX_ATTRIBUTE, separator="")


def _words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.findall(r"[A-Za-z0-9]+", plain)


def identifier(text: str, kind: str) -> str:
    name = "_".join(_words(text))
    return name if name[:1].isalpha() else kind + name


def model_name(*candidates: str) -> str:
    """A class name from the first text that says more than "deploy" or "weights"."""
    for text in candidates:
        words = [word for word in _words(text) if word.lower() not in _FILE_WORDS]
        if any(not word.isdigit() for word in words):
            return "".join(word[:1].upper() + word[1:] for word in words)
    return "Net"


def tokens(name: str) -> list[str]:
    """A name's parts: `res2` starts `res2a`; `conv4_1` does not start `conv4_10`."""
    return _TOKEN.findall(name)


def split_common(names: Sequence[str]) -> tuple[str, list[str]]:
    """What the names share at their start and end, and what is left of each."""
    parts = [list(_TOKEN.finditer(name)) for name in names]
    words = [[match[0] for match in matches] for matches in parts]
    start = len(commonprefix(words))
    end = len(commonprefix([word[start:][::-1] for word in words]))

    def text(matches: list[re.Match[str]]) -> str:
        return (
            matches[0].string[matches[0].start() : matches[-1].end()] if matches else ""
        )

    first = parts[0]
    shared = f"{text(first[:start])}_{text(first[len(first) - end :])}".strip("_")
    return shared, [text(matches[start : len(matches) - end]) for matches in parts]


def without_mark(names: Sequence[str]) -> tuple[str, list[str]]:
    """The first or last word that most of the names carry, and the names without it."""
    for end, pattern in ((-1, r"[\W_]+{}$"), (0, r"^{}[\W_]+")):
        words = Counter(parts[end] for parts in map(tokens, names) if len(parts) > 1)
        for mark, count in words.most_common(1):
            if 4 * count >= 3 * len(names):
                return mark, [re.sub(pattern.format(mark), "", name) for name in names]
    return "", list(names)
