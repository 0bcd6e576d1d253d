"""A multilingual model is told the language that was asked for, or is refused."""

import json
import shutil
from types import SimpleNamespace

import pytest
import sentencepiece
import torch
from helpers import ROOT

from nat_lightning import UserError
from nat_lightning.inference.engine import Engine, mean_scores
from nat_lightning.inference.external import ExternalName, ExternalSettings
from nat_lightning.inference.external_languages import (
    language_tokens,
    require_direction,
    source_prefix,
)
from nat_lightning.inference.loading import open_backend
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.words import WordRules

transformers, ctranslate2 = map(pytest.importorskip, ("transformers", "ctranslate2"))
PIECES = ROOT / "tests/released/0.1.0/run/model/sentencepiece.model"
LINES, TARGETS = ["Der Hund rennt.", "Die Frau sieht einen Ball."], ["The dog.", "The woman sees."]
SHAPE = {"d_model": 16, "init_std": 0.7} | {
    f"{stack}_{key}": size
    for stack in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
}


def named(source, target, **settings):
    return ExternalName("m", WordRules(source, target), ExternalSettings(**settings))


def opened(folder, source="de", target="en", precision="fp32", **settings):
    rules = WordRules(source, target)
    return open_backend(str(folder), "cpu", precision, rules, ExternalSettings(**settings))


def greedy(model):
    return [each.text for each in Engine(model, 1).translate(LINES, Decoding())]


def pieces():
    processor = sentencepiece.SentencePieceProcessor(model_file=str(PIECES))
    return [(processor.id_to_piece(i), processor.get_score(i)) for i in range(5, len(processor))]


def saved(folder, tokenizer, kind, config):
    torch.manual_seed(0)
    model = kind(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model


def converted(folder):
    out = folder.with_name("converted")
    ctranslate2.converters.TransformersConverter(str(folder)).convert(str(out))
    return out


@pytest.fixture
def marian(tmp_path):
    """A Marian model from German into English and French, whose weights are saved in fp16."""
    tokens = ["</s>", "<unk>", ">>fra<<", ">>eng<<", *(piece for piece, _ in pieces()), "<pad>"]
    (tmp_path / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    files = str(PIECES), str(PIECES), str(tmp_path / "vocab.json")
    tokenizer = transformers.MarianTokenizer(*files, source_lang="deu", target_lang="mul")
    ids = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), len(tokens) - 1)
    config = transformers.MarianConfig(vocab_size=len(tokens), **SHAPE, **ids)
    model = saved(tmp_path / "hub", tokenizer, transformers.MarianMTModel, config)
    model.get_input_embeddings().weight.data[-1] = 0
    model.half().save_pretrained(tmp_path / "hub")
    return tmp_path / "hub"


def test_a_multi_target_marian_is_given_its_tag_as_one_token(marian):
    shutil.copy(PIECES, folder := converted(marian))
    for target, tag in (("en", ">>eng<<"), ("fr", ">>fra<<")):
        hub = opened(marian, target=target)
        (ids,) = hub.tokenizer.encode(LINES[:1])
        expected = hub.tokenizer.loaded.convert_ids_to_tokens(ids)
        assert expected[0] == tag
        for given in ({}, {"prefix": f"{tag} "}):
            assert opened(folder, target=target, **given).tokenizer.encode(LINES[:1]) == [expected]
    for path in (marian, folder):
        with pytest.raises(UserError, match="no tag for es"):
            opened(path, target="es")
    with pytest.raises(UserError, match="translates deu-mul"):
        opened(marian, source="it")


def test_weights_saved_in_fp16_compute_in_the_precision_that_is_reported(marian):
    for precision in ("auto", "bf16", "fp32"):
        model = opened(marian, precision=precision)
        assert model.module.dtype == torch.float32 and all(greedy(model))


@pytest.mark.parametrize("kind", ["MBart", "MBart50", "Nllb"])
def test_the_decoder_starts_as_the_models_own_training_does(kind, tmp_path):
    specials = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    codes = ("deu_Latn", "ron_Latn") if kind == "Nllb" else ("de_DE", "ro_RO")
    if kind == "Nllb":
        letters = [*dict(specials), *sorted({*"".join(LINES + TARGETS).replace(" ", "▁")})]
        arguments = {"vocab": {token: i for i, token in enumerate(letters)}, "merges": []}
    else:
        languages = transformers.models.mbart50.tokenization_mbart50.FAIRSEQ_LANGUAGE_CODES
        own = [(code, 0.0) for code in languages[: 25 if kind == "MBart" else None]]
        arguments = {"vocab": [*specials, *pieces(), *own, ("<mask>", 0.0)]}
    tokenizer = getattr(transformers, f"{kind}Tokenizer")(**arguments, bos_token="<s>")
    tokenizer.src_lang, tokenizer.tgt_lang = codes
    family = "M2M100" if kind == "Nllb" else "MBart"
    start = {} if kind == "MBart" else {"decoder_start_token_id": 2}
    config = getattr(transformers, f"{family}Config")(vocab_size=len(tokenizer), **SHAPE, **start)
    config.normalize_before = True  # as released configs say, and the converter reads
    model_class = getattr(transformers, f"{family}ForConditionalGeneration")
    model = saved(tmp_path / "hub", tokenizer, model_class, config)

    expected = []
    for line, target in zip(LINES, TARGETS, strict=True):
        batch = tokenizer(line, text_target=target, return_tensors="pt")
        losses = torch.nn.functional.cross_entropy(
            model(**batch).logits[0], batch["labels"][0], reduction="none"
        )
        is_language = batch["labels"][0] == tokenizer.convert_tokens_to_ids(codes[1])
        expected.append(-losses[~is_language].mean().item())
    hub = opened(tmp_path / "hub", target="ro")
    assert mean_scores(hub, LINES, TARGETS) == pytest.approx(expected, abs=1e-3)
    ((row,),) = hub.generate(hub.tokenizer.encode(LINES[:1]), Decoding()).tokens
    wanted = ["</s>"] * (kind != "MBart") + [codes[1]]
    assert tokenizer.convert_ids_to_tokens(row[: len(wanted)]) == wanted

    folder = converted(tmp_path / "hub")
    with_hub = opened(folder, target="ro", tokenizer=str(tmp_path / "hub"))
    assert mean_scores(with_hub, LINES, TARGETS) == pytest.approx(expected, abs=1e-2)
    assert [x[:20] for x in greedy(with_hub)] == [x[:20] for x in greedy(hub)]
    if kind != "Nllb":
        with_pieces = opened(folder, target="ro", tokenizer=str(PIECES))
        assert mean_scores(with_pieces, LINES, TARGETS) == pytest.approx(expected, abs=1e-2)
    if kind == "MBart":
        model.generation_config.decoder_start_token_id = tokenizer.convert_tokens_to_ids("ro_RO")
        model.save_pretrained(tmp_path / "hub")
        with pytest.raises(UserError, match="made to write ro_RO"):
            opened(tmp_path / "hub", target="fr")


def test_fsmt_has_one_fixed_direction(tmp_path):
    words = ["<s>", "<pad>", "</s>", "<unk>"]
    words += [x + end for x in sorted({*"".join(LINES + TARGETS)} - {" "}) for end in ("", "</w>")]
    (vocabulary := tmp_path / "vocab.json").write_text(
        json.dumps({x: i for i, x in enumerate(words)})
    )
    (merges := tmp_path / "merges.txt").write_text("")
    tokenizer = transformers.FSMTTokenizer(["de", "en"], vocabulary, vocabulary, merges)
    sizes = dict.fromkeys(("src_vocab_size", "tgt_vocab_size"), len(words))
    config = transformers.FSMTConfig(langs=["de", "en"], **sizes, **SHAPE)
    model = saved(tmp_path / "hub", tokenizer, transformers.FSMTForConditionalGeneration, config)
    hub = opened(tmp_path / "hub", "deu", "eng")
    assert all(greedy(hub))
    labels = tokenizer(TARGETS[0], return_tensors="pt").input_ids
    given = {"decoder_input_ids": labels.roll(1, 1), "labels": labels}
    loss = model(**tokenizer(LINES[0], return_tensors="pt"), **given).loss.item()
    assert mean_scores(hub, LINES[:1], TARGETS[:1]) == pytest.approx([-loss], abs=1e-3)
    with pytest.raises(UserError, match="translates de-en, not en-de"):
        opened(tmp_path / "hub", "en", "de")


def test_a_missing_cublas_is_explained_when_ctranslate2_first_translates(marian):
    def fail(*_, **__):
        raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    model = opened(converted(marian), tokenizer=str(marian))
    model._translator = SimpleNamespace(translate_batch=fail, score_batch=fail)
    for work in (greedy, lambda each: mean_scores(each, LINES, TARGETS)):
        with pytest.raises(UserError, match="cu126"):
            work(model)


NLLB = {
    **{"fa": "pes_Arab", "fa-AF": "prs_Arab", "prs": "prs_Arab", "ar": "arb_Arab"},
    **{"ko": "kor_Hang", "no": "nob_Latn", "nb": "nob_Latn", "nn": "nno_Latn", "ms": "zsm_Latn"},
    **{"sw": "swh_Latn", "az": "azj_Latn", "sq": "als_Latn", "lv": "lvs_Latn", "mn": "khk_Cyrl"},
    **{"uz": "uzn_Latn", "ne": "npi_Deva", "ku": "kmr_Latn", "ps": "pbt_Arab", "id": "ind_Latn"},
    **{"zh": "zho_Hans", "zh-TW": "zho_Hant", "pt-PT": "por_Latn", "tl": "tgl_Latn"},
    **{"he": "heb_Hebr", "sr": "srp_Cyrl", "ger": "deu_Latn", "yue": "yue_Hant"},
}


def test_nllbs_token_is_found_for_a_languages_usual_code():
    tokens = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
    assert {code: language_tokens(named("en", code), tokens)[1] for code in NLLB} == NLLB
    for token in tokens:  # each is found by its own name, in BCP 47's spelling too
        assert language_tokens(named("en", token.replace("_", "-")), tokens)[1] == token
    with pytest.raises(UserError, match="language_codes"):
        language_tokens(named("en", "sr-Latn"), tokens)


@pytest.mark.parametrize(
    ("target", "settings", "expected"),
    [
        ("de", {}, "<2de> "),
        ("deu", {"prefix": "Hi: "}, "<2de> Hi: "),
        ("de", {"prefix": ""}, "<2de> "),
        ("zh-TW", {}, "<2zh_Hant> "),
        ("fr", {}, "<2fr> "),
        ("fr-CA", {}, "<2fr_CA> "),
        ("pt", {"language_codes": ["en", "pob"]}, "<2pob> "),
        ("de", {"prefix": "<2fr> "}, UserError),
        ("es", {"prefix": "<2es> "}, UserError),
        ("es", {"prefix": ""}, UserError),
    ],
)
def test_a_tag_is_always_that_of_the_target(target, settings, expected):
    tags = [f"<2{code}>" for code in ("fr_CA", "fr", "de", "zh", "zh_Hant", "pob", "translate")]
    if expected is UserError:
        with pytest.raises(UserError):
            source_prefix(named("en", target, **settings), tags, None)
    else:
        assert source_prefix(named("en", target, **settings), tags, None) == expected


def test_directions_are_compared_as_languages_and_not_as_codes():
    for own in (["en", "de"], ["eng", "deu"], ["gem", "de"], ["ROMANCE", "de"], ["fr+en", None]):
        for asked in (("en", "de"), ("eng", "ger"), ("en-GB", "de_AT")):
            require_direction(named(*asked), own, has_tags=False)
    for own in (["deu", "eng"], ["en", "fra"], ["fra", "de"], ["fr+it", "de"], ["en", "gem"]):
        with pytest.raises(UserError, match="translates"):
            require_direction(named("en", "de"), own, has_tags=False)
