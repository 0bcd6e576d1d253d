"""Imported models against their own code's outputs, and in each role that a model has."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from support.fairseq_models import MODELS, SOURCE, imported, on_subwords

from nat_lightning import Translator
from nat_lightning.convert.from_fairseq import import_checkpoint
from nat_lightning.convert.to_ctranslate2 import convert
from nat_lightning.evaluation.checked_export import export
from nat_lightning.inference.backends.ctranslate2 import ConvertedTeacher
from nat_lightning.layers.readout import log_probabilities
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import BOS, EOS, MASK, PAD, UNK

SETTINGS = {"passes": "iterations", "lengths": "length_beam", "exit": "layers", "beam": "beam"}


@cache
def given(folder):
    return import_checkpoint(folder / "checkpoint.pt", folder)


@pytest.mark.filterwarnings("error::nat_lightning.base.errors.TranslationWarning")
@pytest.mark.parametrize("name", ["layerglat", "cmlm", "transformer", "transformer-iwslt"])
def test_trained_checkpoints_give_their_own_codes_lines(real_data, name):
    folder = real_data / "fairseq-checkpoints" / name
    model, source = given(folder), (folder / "source.bpe").read_text().splitlines()
    files = sorted(folder.glob("expected-*.bpe"))
    assert len(files) >= 2
    for path in files:
        named = re.findall(r"([a-z]+)(\d+)", path.stem.replace("greedy", "beam1"))
        decoding = replace(model.card.decoding, **{SETTINGS[key]: int(n) for key, n in named})
        pairs = zip(
            on_subwords(model).translate(source, decoding),
            path.read_text().splitlines(),
            strict=True,
        )
        same = sum(found.text == line for found, line in pairs)
        print(name, path.name, same)
        assert same >= 99, path.name


@torch.no_grad()
def test_layerglat_gives_its_authors_log_probabilities(real_data):
    folder = real_data / "fairseq-checkpoints/layerglat"
    network = given(folder).network
    stored = {k: torch.from_numpy(v) for k, v in np.load(folder / "layer-log-probs.npz").items()}
    ours = torch.tensor([BOS, PAD, EOS, UNK, *range(UNK + 1, len(network.output_weight))])
    memory, tokens = network.encode(ours[stored["source_ids"]]), ours[stored["decoder_input_ids"]]
    tokens = tokens.masked_fill(tokens == UNK, MASK)
    lengths = network.length_logits(memory).log_softmax(-1)
    torch.testing.assert_close(lengths, stored["length_log_probs"], atol=1e-4, rtol=0)
    for states, expected in zip(
        network.layer_states(memory, tokens), stored["log_probs"], strict=True
    ):
        found = log_probabilities(states @ network.output_weight.T, with_mask=False)[..., ours]
        print((found - expected)[tokens != PAD].abs().max())
        torch.testing.assert_close(found[tokens != PAD], expected[tokens != PAD], atol=1e-4, rtol=0)


def test_an_export_gives_fairseqs_lines_and_scores():
    imported("nat").save(Path("model"))
    export(Path("model"), Path("export"), int8=False)
    translator = Translator.load("export", text="segmented")
    for expected in MODELS["nat"]["outputs"]:
        found = translator.translate_scored(SOURCE, **expected["decoding"])
        assert [each.text for each in found] == expected["lines"]
        assert [each.score for each in found] == pytest.approx(expected["scores"], abs=1e-4)


@pytest.mark.parametrize("name", ["pre-norm", "unequal-stacks", "old-names"])
def test_ctranslate2_runs_an_imported_teacher(name, tmp_path):
    convert(imported(name).network, tmp_path, int8=False)
    model = imported(name)
    teacher = ConvertedTeacher(tmp_path, model.network.architecture, model.tokenizer, model.card)
    found = [each.text for each in on_subwords(teacher).translate(SOURCE, Decoding())]
    assert found == MODELS[name]["outputs"][0]["lines"]
