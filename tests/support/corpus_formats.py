"""A small corpus, and ways to write and load it in each format."""

import struct

import numpy as np
from helpers import (
    data_settings,
    small_splits,
    training_text,
    write,
)

from nat_lightning.data.preparation import prepare

SPLITS = small_splits()
SPLITS["train"].append(('"Tom & Jerry" <i>', '"Tom & Jerry" <i>'))
LANGUAGES = ("data.src=de", "data.tgt=en")


def loaded(kind, folder, **changes):
    return prepare(data_settings(f"data={kind}", *LANGUAGES, dir=folder, **changes))


def assert_is_the_corpus(data):
    assert training_text(data) == SPLITS["train"]
    assert (
        list(zip(data.held_out["test"].sources, data.held_out["test"].references, strict=True))
        == SPLITS["test"]
    )


def as_pieces(line, marker, codes=None):
    words = line.replace(".", " ." if marker == "@@" else ".").split()
    if codes is not None:
        return [piece for word in words for piece in codes.split(word)]
    if marker == "@@":
        return [p for word in words for p in ([f"{word[:3]}@@", word[3:]] if word[3:] else [word])]
    return [p for word in words for p in (f"▁{word[:3]}", word[3:]) if p]


def write_data_bin(folder, marker="@@", joined=True, legacy=False, without=(), codes=None):
    text = {
        (s, lang): [as_pieces(p[i], marker, codes) for p in pairs]
        for s, pairs in small_splits().items()
        for i, lang in enumerate(("de", "en"))
    }
    for language in ("de", "en"):
        used = {
            p
            for (_, lang), lines in text.items()
            if joined or lang == language
            for line in lines
            for p in line
        }
        pieces = sorted(used - set(without))
        write(folder / f"dict.{language}.txt", (f"{piece} 1" for piece in pieces))
        ids = {piece: index for index, piece in enumerate(pieces, 4)}
        for split in SPLITS:
            rows = [[*(ids.get(piece, 3) for piece in line), 2] for line in text[split, language]]
            sizes, flat = np.array([len(row) for row in rows]), np.concatenate(rows)
            offsets, count = np.concatenate([[0], sizes.cumsum()]).astype("<i8"), len(rows)
            if legacy:
                index = b"TNTIDX\0\0" + struct.pack("<5Q", 1, 4, 4, count, count)
                index += (
                    np.concatenate([np.arange(count + 1), offsets, sizes]).astype("<i8").tobytes()
                )
                data = (flat + 1).astype("<i4")
            else:
                index = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 8, count)
                index += sizes.astype("<i4").tobytes() + (2 * offsets[:-1]).tobytes()
                data = flat.astype("<u2")
            (folder / f"{split}.de-en.{language}.idx").write_bytes(index)
            (folder / f"{split}.de-en.{language}.bin").write_bytes(data.tobytes())
    return folder
