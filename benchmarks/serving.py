"""What a server pays: inputs whose length keeps changing, and the memory that weights take."""

import json
import random
import re
import statistics
import sys
from collections.abc import Iterator
from pydoc_data.topics import topics

import numpy as np

import tapeflow as tf
from benchmarks import files
from benchmarks.costs import Cost, Session
from benchmarks.speed import TOLERANCE

TITLE = "Changing shapes and narrow weights"
_LENGTHS = range(12, 129, 4)
_SENTENCES = 1000
_WIDTH, _DEPTH = 2048, 6


def lengths(session: Session) -> Iterator[Cost]:
    shuffled = np.random.default_rng(0).permutation(_LENGTHS).tolist()
    every, longest = (
        session.probe("changing_lengths", session.threads, chosen)
        for chosen in (shuffled, [max(_LENGTHS)])
    )
    title = f"MiniLM's peak memory at {len(_LENGTHS)} lengths, over that at the longest alone"
    yield Cost(title, every["peak"] / longest["peak"], "×", 1.3)
    # The first length pays for the model's first compilation. A median would hide the rare ones
    # that pay for another.
    extra = statistics.mean(every["extra_seconds"][1:])
    yield Cost("What a new length costs MiniLM over warm calls", extra * 1000, " ms", 20)


def sentences(session: Session) -> Iterator[Cost]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(files.from_hub(files.MINILM, "tokenizer.json")))
    tokenizer.padding = None
    encode, path = tokenizer.compile().encode, session.folder / "sentences.json"
    path.write_text(json.dumps([list(encode(text).ids) for text in real_sentences()]))
    ours, theirs = (
        session.probe("embeddings", library, session.threads, str(path))
        for library in ("tapeflow", "onnxruntime")
    )
    expected = np.array(theirs["embeddings"])
    if not np.abs(ours["embeddings"] - expected).max() <= TOLERANCE * np.abs(expected).max():
        sys.exit("sentences: ONNX Runtime and tapeflow disagree")
    title = f"Loading MiniLM and embedding {_SENTENCES:,} sentences, empty code cache"
    yield Cost(title, ours["seconds"], " s", theirs["seconds"], "ONNX Runtime")


def real_sentences() -> list[str]:
    """Draw sentences from Python's language reference, which every installation has."""
    paragraphs = (part for text in topics.values() for part in text.split("\n\n"))
    prose = (" ".join(part.split()) for part in paragraphs if part.strip()[:1].isalpha())
    found = {x for text in prose for x in re.split(r"(?<=\.) (?=[A-Z])", text) if x.endswith(".")}
    return random.Random(0).sample(sorted(found), _SENTENCES)


def narrow(session: Session) -> Iterator[Cost]:
    def footprint(width: int, quantize: str | None) -> tuple[int, int]:
        layers = [tf.layers.Dense(width, activation="relu") for _ in range(_DEPTH)]
        model, path = tf.Sequential([tf.Input((width,)), *layers]), session.folder / "dense"
        model.save(path, quantize=quantize)
        return model.count_params(), session.probe("resident_bytes", str(path), width)

    # A net of next to no weights shows what Python, tapeflow and LLVM take.
    _, base = footprint(64, None)
    for quantize, size in (("float16", 2), ("uint8", 1)):
        count, resident = footprint(_WIDTH, quantize)
        title = f"Memory for each of {count / 1e6:.0f}M weights stored as {quantize}"
        yield Cost(title, (resident - base) / count, " bytes", 1.3 * size)


CHECKS = {check.__name__: check for check in (lengths, sentences, narrow)}
