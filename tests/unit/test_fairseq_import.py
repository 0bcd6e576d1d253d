"""nat-import on tiny checkpoints: fairseq's outputs under each option, and what is refused."""

import argparse
import io
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import sentencepiece
import torch
from helpers import nat, write
from omegaconf import OmegaConf
from support.fairseq_models import FOLDER, MODELS, SOURCE, imported, on_subwords

from nat_lightning.analysis.heads import gating, open_gates, without_closed_heads
from nat_lightning.base.errors import UserError
from nat_lightning.convert.fairseq_checkpoint import Checkpoint
from nat_lightning.convert.from_fairseq import Dictionary, import_checkpoint, joint_tokenizer
from nat_lightning.data.batch import pad_sentences
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import mean_scores
from nat_lightning.layers.architecture import Architecture
from nat_lightning.models.families import build_network
from nat_lightning.training.initialisation import copy_weights, fitted_to


def changed(name="pre-norm", weights=(), without=(), **options):
    """A copy of a stored checkpoint with other options or tensors."""
    stored = Checkpoint.read(FOLDER / f"{name}.pt")
    tensors = {k: v for k, v in (stored.weights | dict(weights)).items() if k not in without}
    torch.save({"args": argparse.Namespace(**stored.options | options), "model": tensors}, "c.pt")
    return Path("c.pt"), FOLDER / MODELS[name]["dictionaries"]


def assert_same_weights(model, name):
    torch.testing.assert_close(model.network.state_dict(), imported(name).network.state_dict())
    assert model.network.architecture == imported(name).network.architecture


@pytest.mark.filterwarnings("error::nat_lightning.base.errors.TranslationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_import_gives_fairseqs_lines_and_scores(name):
    imported.__wrapped__(name).save(Path("model"))
    model = Model.load(Path("model"))
    for expected in MODELS[name]["outputs"]:
        decoding = replace(model.card.decoding, **expected["decoding"])
        found = on_subwords(model).translate(SOURCE, decoding)
        assert [each.text for each in found] == expected["lines"], decoding
        assert [each.score for each in found] == pytest.approx(expected["scores"], abs=1e-4)


@pytest.mark.parametrize("name", ["pre-norm", "unequal-stacks", "old-names"])
def test_an_imported_reranker_gives_fairseqs_scores(name):
    expected = MODELS[name]["outputs"][-1]
    scores = mean_scores(imported(name), SOURCE, expected["lines"], "segmented")
    assert scores == pytest.approx(expected["scores"], abs=1e-4)


def test_a_nested_config_with_references_is_read_like_flags():
    stored = Checkpoint.read(FOLDER / "pre-norm.pt")
    model = {"_name": "transformer", "encoder": {}, "decoder": {}}
    for key, value in stored.options.items():
        stack, _, rest = key.partition("_")
        if stack in ("encoder", "decoder"):
            model[stack][rest] = value
        elif key in ("activation_fn", "layernorm_embedding", "no_scale_embedding"):
            model[key] = value
    model["decoder"]["embed_dim"] = "${model.encoder.embed_dim}"
    cfg = OmegaConf.create({"model": model | {"window": 3}, "task": {"_name": "translation"}})
    torch.save({"cfg": cfg, "model": stored.weights}, "c.pt")
    files, vouched = (Path("c.pt"), FOLDER / "separate"), {"training_only": ["window"]}
    with pytest.raises(UserError, match=r"has no --window 3\..*--training-only window"):
        import_checkpoint(*files, "xx", "yy")
    with pytest.raises(UserError, match="Add --src and --tgt"):
        import_checkpoint(*files, **vouched)
    assert_same_weights(import_checkpoint(*files, "xx", "yy", **vouched), "pre-norm")


def test_a_forks_name_for_a_size_needs_arch():
    files = changed(arch="transformer_mine")
    with pytest.raises(UserError, match=r"transformer_mine is not implemented.*--arch"):
        import_checkpoint(*files)
    assert_same_weights(import_checkpoint(*files, arch="transformer"), "pre-norm")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "nat", "src_embedding_copy": True}, "--src-embedding-copy"),
        ({"cross_self_attention": True}, "--cross-self-attention"),
        ({"adaptive_softmax_cutoff": "4,8"}, "--adaptive-softmax-cutoff 4,8"),
        ({"activation_fn": "tanh"}, "--activation-fn tanh"),
        ({"encoder_embed_dim": 16}, r"--encoder-embed-dim 16 \(only 8 is\)"),
        ({"task": "multilingual_translation"}, "--task multilingual_translation"),
        ({"name": "cmlm", "arch": "layer_glat"}, "--decoder-normalize-before"),
        ({"name": "nat", "layer_max_iter": [1, 2]}, "--layer-max-iter"),
        ({"decoder_attention_heads": None}, "no size for --decoder-attention-heads"),
        ({"weights": {"encoder.gate": torch.ones(1)}}, "not implemented: encoder.gate"),
        ({"layernorm_embedding": False}, "not implemented: encoder.layernorm_embedding"),
        ({"without": ["decoder.layers.0.fc1.bias"]}, "lacks .*decoder.layers.0.fc1.bias"),
        ({"without": ["decoder.output_projection.weight"]}, "lacks .*output_projection"),
        ({"encoder_ffn_embed_dim": 5}, r"fc1.weight has the shape \[12, 8\]"),
        ({"weights": {"decoder.layer_norm.bias": torch.ones(8) / 0}}, "bias is not all finite"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(change, message):
    with pytest.raises(UserError, match=message):
        import_checkpoint(*changed(**change))


def test_wrong_dictionaries_and_languages_are_refused():
    path = FOLDER / "pre-norm.pt"
    with pytest.raises(UserError, match=r"dict\.xx\.txt has 18 symbols.*has 15 rows"):
        import_checkpoint(path, FOLDER / "joined")
    with pytest.raises(UserError, match="translates xx-yy, not yy-xx"):
        import_checkpoint(path, FOLDER / "separate", "yy", "xx")
    with pytest.raises(UserError, match=r"dict\.xx\.txt does not exist"):
        import_checkpoint(path, FOLDER)
    write(Path("dict.xx.txt"), ["ba 2", "ba 1 #fairseq:overwrite"])
    with pytest.raises(UserError, match="gives ba a second id"):
        import_checkpoint(path, Path())


class MakesAFolder:
    def __reduce__(self):
        return shutil.copytree, (str(FOLDER / "joined"), "made")


@pytest.mark.parametrize("is_archive", [True, False])
def test_a_checkpoints_code_is_never_run(is_archive):
    torch.save(
        {"model": {}, "args": MakesAFolder()}, "c.pt", _use_new_zipfile_serialization=is_archive
    )
    nat("import", "c.pt", "out").refused("shutil.copytree")
    assert not Path("made").exists()


def test_other_files_are_refused_and_nothing_is_replaced():
    for name in ("pre-norm", "old-names"):
        Path("cut.pt").write_bytes((FOLDER / f"{name}.pt").read_bytes()[:-900])
        nat("import", "cut.pt", "out").refused("truncated")
    torch.save({"weight": torch.ones(2)}, "plain.pt")
    nat("import", "plain.pt", "out").refused("not a fairseq checkpoint")
    nat("import", "absent.pt", "out").refused("no checkpoint file")
    assert not Path("out").exists()
    nat("import", FOLDER / "nat.pt", ".", "--dictionaries", FOLDER / "separate").refused("exists")


@pytest.mark.parametrize("merges", [["#version: 0.2", "l o</w>", "k a"], ["l o</w> 9", "k a 5"]])
def test_codes_segment_raw_text_as_the_dictionaries_suggest(merges):
    write(Path("codes.txt"), merges)
    arguments = FOLDER / "nat.pt", "--dictionaries", FOLDER / "separate", "--codes", "codes.txt"
    assert "will be lower-cased" in nat("import", arguments[0], "out", *arguments[1:]).ok().err
    tokenizer = Model.load(Path("out")).tokenizer
    assert tokenizer.source_pieces("Kalo.", "raw") == ["ka@@", "lo", "."]
    nat("import", arguments[0], "cased", *arguments[1:], "--no-lowercase", "--no-moses").ok()
    rules = Model.load(Path("cased")).tokenizer.rules
    assert not rules.lowercase
    assert not rules.moses


def test_a_sentencepiece_model_segments_raw_text():
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["Ab ba, ab.", "ba Ab ab."] * 9),
        model_writer=written,
        model_type="bpe",
        vocab_size=17,
        minloglevel=2,
    )
    Path("pieces.model").write_bytes(written.getvalue())
    own = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    for language in ("xx", "yy"):
        write(Path(f"dict.{language}.txt"), [f"{own.id_to_piece(i)} 1" for i in range(3, 17)])
    tokenizer = import_checkpoint(FOLDER / "cmlm.pt", Path(), codes=Path("pieces.model")).tokenizer
    (ids,) = tokenizer.encode(["Ab ab, ba."])
    assert [tokenizer.pieces[each] for each in ids] == own.encode("Ab ab, ba.", out_type=str)
    assert tokenizer.decode(ids) == "Ab ab, ba."
    with pytest.raises(UserError, match="does not write the @@ pieces"):
        import_checkpoint(FOLDER / "cmlm.pt", FOLDER / "joined", codes=Path("pieces.model"))


@pytest.mark.parametrize("name", MODELS)
def test_a_child_of_any_family_takes_all_of_the_blocks(name):
    parent = imported(name).network
    theirs = parent.architecture
    size = {"width": 8, "ffn_width": 12, "heads": 2, "encoder_layers": 2, "decoder_layers": 2}
    switches = {"pre_norm": theirs.pre_norm, "rotary": False, "soft_copy": False}
    source = pad_sentences([[5, 6, 7]])
    for family, upsample in ((theirs.family, None), ("ctc", 2)):
        own = Architecture.uniform(
            vocab_size=theirs.vocab_size, family=family, upsample=upsample, **size, **switches
        )
        own = replace(own, encoder_heads=theirs.encoder_heads)
        child = build_network(fitted_to(theirs, own)).eval()
        child.initialise()
        assert all(name.startswith("length_head") for name in copy_weights(parent, child).unused)
        if family == theirs.family:
            torch.testing.assert_close(child.encode(source).states, parent.encode(source).states)


def test_heads_of_unequal_stacks_can_be_pruned():
    network, source = imported("unequal-stacks").network, pad_sentences([[5, 6, 7]])
    gates = {
        block: row * (torch.arange(len(row)) > 0) for block, row in open_gates(network).items()
    }
    with gating(network, gates):
        expected = network.forced_scores(source, source)
    pruned = without_closed_heads(network, gates)
    torch.testing.assert_close(pruned.forced_scores(source, source), expected)


def test_unrelated_codes_are_refused():
    codes = write(Path("codes.txt"), ["#version: 0.2", "t h", "th e</w>"])
    arguments = "--dictionaries", FOLDER / "separate", "--codes", codes
    nat("import", FOLDER / "nat.pt", "out", *arguments).refused("codes.txt is not what segmented")


@pytest.mark.parametrize("left", [".nat-partial", ".nat-pending"])
def test_a_killed_import_is_rerun_but_another_model_is_kept(left):
    arguments = "--dictionaries", FOLDER / "separate"
    nat("import", FOLDER / "nat.pt", "whole", *arguments).ok()
    shutil.copytree("whole", f"out/{left}")
    nat("import", FOLDER / "nat.pt", "out", *arguments).ok()
    assert_same_weights(Model.load(Path("out")), "nat")
    nat("import", FOLDER / "nat.pt", "out", *arguments, "--no-moses").refused("another model")


@pytest.mark.parametrize("tokens", [["l&apos;", "eau"], ["l", "&apos;", "eau"]])
def test_a_three_letter_code_tokenises_as_the_dictionary_shows(tokens):
    write(Path("dict.fra.txt"), [*(f"{token} 9" for token in tokens), "b -1"])
    write(Path("dict.deu.txt"), ["b 1"])
    sides = (Dictionary.read(Path(), language) for language in ("fra", "deu"))
    tokenizer = joint_tokenizer(*sides, ("fra", "deu"), None, None, None)
    assert tokenizer.rules.tokenize(["l'eau"], "source") == [" ".join(tokens)]
