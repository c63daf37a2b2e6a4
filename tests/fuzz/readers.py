"""Coverage-guided fuzzing: whatever the bytes, only ConversionError may come out.

    pip install atheris
    python tests/fuzz/readers.py prototxt CORPUS -max_total_time=600
    python tests/fuzz/readers.py caffemodel CORPUS -max_total_time=600

CORPUS is a scratch folder, seeded with some small files of that kind. Each new fault
is printed and saved beside it, and the run goes on.
"""

import atexit
import re
import shutil
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["caffe2torch"]):
    from caffe2torch.compiler.lowering import blobs
    from caffe2torch.compiler.lowering.registry import built_in
    from caffe2torch.compiler.pipeline import prepare
    from caffe2torch.errors import ConversionError
    from caffe2torch.formats import schema
    from caffe2torch.formats.files import open_file
    from caffe2torch.net.net import read_net
    from caffe2torch.net.weights import SavedWeights
    from caffe2torch.options import PHASES, Options

    built_in()

CASE = Path(__file__).parents[2] / "fixtures/cases/v1_net_v1_weights"
NET = read_net(
    open_file(CASE / "net.prototxt"), Options(phase="test"), built_in().traits
)
NUMBERS = (0, 1, 2, 3, 5, -1, -2, -5, 0.5, 64, 10**5, 2**31 - 1, 1e39, "inf", "nan")
blobs.MAX_FILLED = 1 << 18  # or all the time goes into drawing random weights


def read_prototxt(path, data):
    prepare(path, None, Options(init_missing=True, phase=PHASES[len(data) % 2]))


def read_caffemodel(path, data):
    with suppress(ConversionError):
        SavedWeights(NET, open_file(path))
    prepare(path, None, Options())


def mutate_text(data, max_size, seed):
    """Mostly keep the text well formed, so that the layers' functions are reached."""
    random, text = Random(seed), data.decode("latin-1")
    words = list(re.finditer(r'(?<=: )-?[\d.]+|(?<=type: )"\w+"|(\w+)_param \{', text))
    if not words or random.random() < 0.25:
        return atheris.Mutate(data, max_size)
    word, new = random.choice(words), str(random.choice(NUMBERS))
    if word[0].startswith('"'):
        new = f'"{random.choice(list(built_in().converters))}"'
    elif word[1]:
        block = schema.descriptor("LayerParameter").fields_by_name.get(word[0][:-2])
        field = block and random.choice(list(block.message_type.fields))
        new = f"{word[0]} {field.name}: {new}" if field else word[0]
    return (text[: word.start()] + new + text[word.end() :]).encode("latin-1")[
        :max_size
    ]


def main():
    kind, corpus = sys.argv.pop(1), Path(sys.argv[1])
    read = {"prototxt": read_prototxt, "caffemodel": read_caffemodel}[kind]
    path, faults = Path(tempfile.mkdtemp(), kind), set()
    atexit.register(shutil.rmtree, path.parent)

    def test_one_input(data):
        path.unlink(missing_ok=True)  # the last one may still be mapped
        path.write_bytes(data)
        try:
            read(path, data)
        except ConversionError:
            pass
        except Exception as error:  # noqa: BLE001
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "caffe2torch" in frame.filename][-1]
            place = f"{Path(last.filename).stem}-{last.lineno}"
            if place not in faults:
                faults.add(place)
                corpus.with_name(f"fault-{kind}-{place}").write_bytes(data)
                print(f"FAULT {place}: {error!r}"[:300], flush=True)

    mutator = {"custom_mutator": mutate_text} if kind == "prototxt" else {}
    atheris.Setup(sys.argv, test_one_input, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
