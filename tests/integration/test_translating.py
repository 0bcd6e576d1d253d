"""nat-translate, Translator and the model folder."""

import json
import shutil
import subprocess
import sys
import unicodedata

import pytest
import torch
from helpers import BIN, nat

from nat_lightning import TranslationWarning, Translator, UserError
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.loading import open_engine
from nat_lightning.text.vocabulary import UNK

LINES = ["Die Ärztin sieht den großen Hund.", "Zu Hause malt ein Mädchen die Äpfel nicht."]
CLEAN = "".join(f"{line}\n" for line in LINES)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip("\n"),
        unicodedata.normalize("NFD", CLEAN),
        *(CLEAN.replace(" den ", f"{space}den ") for space in "\u2028\x85\x0c\r\t\xa0"),
    ],
    ids=ascii,
)
def test_how_the_text_was_saved_changes_nothing(saved, trained):
    expected = Translator.load(trained()).translate(LINES)
    assert nat("translate", trained(), stdin=saved).ok().out.split("\n") == [*expected, ""]


def test_blank_lines_stay_blank_and_order_is_kept(trained):
    first, second = Translator.load(trained()).translate(LINES)
    output = nat(
        "translate", trained(), "--batch-tokens", 1, stdin=f"\n{LINES[1]}\n \t\n{LINES[0]}\n\n"
    )
    assert output.ok().out.split("\n") == ["", second, "", first, "", ""]
    assert nat("translate", trained()).ok().out == ""


def test_reserved_symbols_in_the_text_are_only_text(trained):
    (ids,) = Model.load(trained()).tokenizer.encode(["<mask> <s> </s> <pad> <unk>"])
    assert min(ids) >= UNK


def test_json_lines_hold_the_candidates_best_first(trained):
    output = nat(
        "translate", trained(), "--json", "--length-beam", 3, "--iterations", 2, stdin=CLEAN + "\n"
    )
    *records, blank = map(json.loads, output.ok().out.splitlines())
    expected = Translator.load(trained()).translate(LINES, length_beam=3, iterations=2)
    assert [(each["source"], each["text"]) for each in records] == list(
        zip(LINES, expected, strict=True)
    )
    for record in records:
        scores = [candidate["score"] for candidate in record["candidates"]]
        assert (len(scores), record["passes"], record["score"]) == (3, 2, scores[0])
        assert scores == sorted(scores, reverse=True)
    assert blank == {"source": "", "text": "", "score": None, "passes": 0, "candidates": []}


def test_a_long_line_is_translated_whole_in_pieces(trained):
    engine, lines = open_engine(trained(), "cpu", "fp32"), ["Der Hund.", " ".join(LINES * 8)]
    translator = Translator(engine)
    expected = " ".join(translator.translate(LINES) * 8)
    with pytest.warns(TranslationWarning, match=r"Line 2 .* in 16 pieces"):
        assert engine.translate(lines, engine.model.card.decoding)[1].text == expected
    assert translator.translate(lines)[1] == expected  # which reads sentence by sentence


@pytest.mark.parametrize(
    ("third", "words"),
    [
        (b"Der M\xe4dchen", ("line 3", "not UTF-8")),
        (b"Hund " * 5000, ("Line 3", "20,000")),
        (b"x" * 11_000_000, ("line 3", "limit")),
    ],
    ids=["latin-1", "long", "endless"],
)
def test_a_bad_line_is_refused_after_the_lines_before_it(third, words, trained):
    output = nat("translate", trained(), stdin=CLEAN.encode() + third + b"\n").refused(*words)
    assert len(output.out.splitlines()) == 2


@pytest.mark.parametrize("lines", ["Der Hund.", [None], ["\ud800"]])
def test_python_input_must_be_a_list_of_text(lines, trained):
    with pytest.raises(UserError):
        Translator.load(trained()).translate(lines)


def test_each_line_is_answered_before_the_next_arrives(trained):
    command = [BIN / "nat-translate", trained()]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for line, expected in zip(LINES, Translator.load(trained()).translate(LINES), strict=True):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{expected}\n"
    assert process.returncode == 0


def test_everyday_tools_import_neither_lightning_nor_hydra(trained):
    program = (
        "import sys, nat_lightning.cli.translate, nat_lightning.cli.score;"
        "import nat_lightning.report.page;"
        "assert 'torch' not in sys.modules;"
        f"nat_lightning.Translator.load({str(trained())!r}).translate(['Der Hund.']);"
        "assert not {'pytorch_lightning', 'hydra', 'omegaconf', 'wandb'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained() / "model", tmp_path / "copied model")


def test_a_model_folder_works_anywhere(model, trained):
    assert Translator.load(model).translate(LINES) == Translator.load(trained()).translate(LINES)
    assert "_target_" not in (model / "model.json").read_text()


@pytest.mark.parametrize(
    "name", ["model.json", "model.safetensors", "sentencepiece.model", "tokenizer.json"]
)
def test_a_truncated_or_missing_file_is_named(name, model):
    (model / name).write_bytes((model / name).read_bytes()[:-20])
    nat("translate", model).refused(name)
    (model / name).unlink()
    nat("translate", model).refused(name)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": ', '"version": 9', "upgrade"),
        ("nat-lightning/model", "other/model", "not a nat-lightning model"),
        ('"parallel"', '"os.system"', "no family named os.system"),
        ('"width": 64', '"width": 32', "does not describe"),
        ('"max_length"', '"_target_"', "does not describe"),
    ],
)
def test_a_foreign_description_is_refused(old, new, words, model):
    (model / "model.json").write_text((model / "model.json").read_text().replace(old, new))
    nat("translate", model).refused(words)


def test_other_mistakes_get_one_message(trained, tmp_path):
    nat("translate", tmp_path / "nowhere").refused("does not exist")
    nat("translate", tmp_path).refused("not a nat-lightning model")
    nat("translate", trained(), "--layers", 9).refused("layer 9", "3 decoder layers")
    nat("translate", trained(), "--device", f"cuda:{torch.cuda.device_count()}").refused("GPU")
