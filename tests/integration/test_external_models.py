"""Hugging Face models and CTranslate2 folders as teachers, systems and rerankers."""

import csv
import json
import shutil

import pytest
import torch
from helpers import ROOT, nat, results, small_splits, train, write_corpus

from nat_lightning import Translator, UserError
from nat_lightning.benchmark.timing import _call, _held, _hold
from nat_lightning.inference.engine import Engine, mean_scores
from nat_lightning.inference.external import ExternalName, ExternalSettings
from nat_lightning.inference.external_languages import language_tokens
from nat_lightning.inference.loading import open_backend
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.lines import read_lines
from nat_lightning.text.words import WordRules

RELEASED = ROOT / "tests/released/0.1.0"
RUN, CORPUS = RELEASED / "run", RELEASED / "corpus"
SOURCES, TARGETS = (list(read_lines(CORPUS / f"test.{side}")) for side in ("de", "en"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A tiny Marian model as a Hugging Face folder, and converted with each kind of tokenizer."""
    transformers, ctranslate2 = map(pytest.importorskip, ("transformers", "ctranslate2"))
    import sentencepiece

    root, pieces = tmp_path_factory.mktemp("external"), RUN / "model/sentencepiece.model"
    processor = sentencepiece.SentencePieceProcessor(model_file=str(pieces))
    tokens = ["</s>", "<unk>", *map(processor.id_to_piece, range(5, len(processor))), "<pad>"]
    (root / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    tokenizer = transformers.MarianTokenizer(str(pieces), str(pieces), str(root / "vocab.json"))
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    shape = {f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in sizes.items()}
    pad = len(tokens) - 1
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "forced_eos_token_id": None}
    torch.manual_seed(0)
    model = transformers.MarianMTModel(
        transformers.MarianConfig(vocab_size=pad + 1, d_model=16, init_std=0.7, **shape, **ids)
    )
    # Marian has no pad token: its decoder starts from zeros, and never writes it.
    model.get_input_embeddings().weight.data[pad], model.final_logits_bias[0, pad] = 0, -1e4
    for part in (model, tokenizer):
        part.save_pretrained(root / "hub")
    ctranslate2.converters.TransformersConverter(str(root / "hub")).convert(str(root / "bare"))
    copied = {"pieces": ["source.spm", "target.spm"]}
    copied["whole"] = [*copied["pieces"], "vocab.json", "tokenizer_config.json"]
    for name, files in copied.items():
        shutil.copytree(root / "bare", root / name)
        for file in files:
            shutil.copy(root / "hub" / file, root / name)
    return root


def opened(folder, **settings):
    rules = WordRules("de", "en")
    return open_backend(str(folder), "cpu", "fp32", rules, ExternalSettings(**settings))


def greedy(model, lines):
    return [each.text for each in Engine(model).translate(lines, Decoding())]


def test_the_scores_are_those_of_the_models_own_loss(models):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(models / "hub")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(models / "hub")
    expected = [
        -model(**tokenizer(source, text_target=target, return_tensors="pt")).loss.item()
        for source, target in zip(SOURCES, TARGETS, strict=True)
    ]
    assert mean_scores(opened(models / "hub"), SOURCES, TARGETS) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("folder", ["pieces", "whole", "bare"])
def test_a_ctranslate2_folder_does_what_its_original_does(models, folder):
    named = {"tokenizer": str(models / "hub")} if folder == "bare" else {}
    original, converted = opened(models / "hub"), opened(models / folder, **named)
    lines = [*SOURCES[:4], " "]
    expected = greedy(original, lines)
    assert len(set(expected)) > 2
    assert greedy(converted, lines) == expected
    scores = mean_scores(original, SOURCES, TARGETS)
    assert mean_scores(converted, SOURCES, TARGETS) == pytest.approx(scores, abs=1e-2)


def test_they_stand_in_a_runs_column_of_the_report(models, tmp_path, blank_figures):
    options = "decode.beam=1", "ter=false"
    nat("evaluate", f"run={models / 'hub'}", f"held_out={RUN}", "run_dir=a", *options).ok()
    files = f"source={CORPUS / 'test.de'}", f"reference={CORPUS / 'test.en'}"
    nat("evaluate", f"run={models / 'pieces'}", *files, "run_dir=b", *options).ok()
    (row,) = results(tmp_path / "a")["results"]
    written = list(read_lines(tmp_path / "a" / row["hypotheses"]))
    assert written == greedy(opened(models / "hub"), SOURCES)
    nat("report", RUN, "a", "b", "--out", "report").ok()
    with next(tmp_path.glob("report/tables/scores_*.csv")).open(encoding="utf-8-sig") as stream:
        rows = {row["System"]: row for row in csv.DictReader(stream)}
    assert rows.keys() == {"layerglat + KD", "hub", "pieces"}
    assert all(rows[name]["p"] and rows[name]["95% interval low"] for name in ("hub", "pieces"))


def test_a_ctranslate2_teacher(models, tmp_path):
    data = "data=text", f"data.dir={CORPUS}", "data.src=de", "data.tgt=en", "decode.beam=1"
    nat("distill", f"teacher={models / 'pieces'}", *data, "run_dir=out").ok()
    sources = list(read_lines(CORPUS / "train.de"))
    expected = greedy(opened(models / "pieces"), sources)
    assert list(read_lines(tmp_path / "out/train.en")) == expected
    nat("distill", f"teacher={models / 'bare'}", *data, "run_dir=x").refused("Add tokenizer=")


def test_a_student_distils_from_an_external_teacher(models, tmp_path, jobs_in_this_process):
    corpus = write_corpus(tmp_path / "corpus", splits={k: v[:9] for k, v in small_splits().items()})
    data = "data=text", f"data.dir={corpus}", "data.src=de", "data.tgt=en", "data.max_length=510"
    teacher = f"teacher={models / 'pieces'}", "prefix=Der"
    outcome = train("run", *data, *teacher, "trainer.max_steps=1").ok()
    record = json.loads((tmp_path / "run/distilled/distillation.json").read_text())
    assert record["teacher"]["prefix"] == "Der"
    assert results(tmp_path / "run/teacher-scores")["external"]["prefix"] == "Der"
    assert "starts from random ones" in outcome.err
    assert len(list(read_lines(tmp_path / "run/distilled/train.en"))) == 9
    assert results(tmp_path / "run")["made_from"]["teacher"] is not None


def test_an_external_reranker_orders_the_candidates(models):
    translator = Translator.load(RUN, reranker=str(models / "hub"), reranker_prefix="Der ")
    teacher = opened(models / "hub")
    for source, found in zip(
        SOURCES, translator.translate_scored(SOURCES, length_beam=3), strict=True
    ):
        texts, scores = zip(*((each.text, each.score) for each in found.candidates), strict=True)
        assert scores == pytest.approx(mean_scores(teacher, [f"Der {source}"] * 3, texts), abs=1e-3)
        assert [*scores] == sorted(scores, reverse=True)


def test_a_sweeps_teacher_is_not_given_the_prefix_of_its_students_reranker(
    models, tmp_path, blank_figures
):
    for job, model in {"student": RUN / "model", "teacher": RUN.parent / "models/at"}.items():
        shutil.copytree(model, tmp_path / "sweep" / job / "model")
    (tmp_path / "sweep/.swept").mkdir()
    command = "evaluate", "run=sweep", f"held_out={RUN}", "ter=false", "run_dir=out", "prefix=Der"
    nat(*command).refused("prefix is for")
    nat(*command, f"reranker={models / 'hub'}", "decode.length_beam=2").ok()
    student, teacher = (
        results(tmp_path / "out" / job)["results"] for job in ("student", "teacher")
    )
    assert student[0]["reranker"].startswith("hub-") and teacher[0]["reranker"] is None


def test_a_benchmark_has_its_row(models, tmp_path, monkeypatch):
    class InThisProcess:
        def __init__(self, *arguments):
            _hold(*arguments)

        call = staticmethod(_call)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            _held.clear()

    monkeypatch.setattr("nat_lightning.benchmark.timing.StopwatchProcess", InThisProcess)
    files = f"source={CORPUS / 'test.de'}", f"reference={CORPUS / 'test.en'}"
    brief = [f"protocol.{key}=1" for key in ("sentences", "repeats", "batch_tokens")]
    threads = f"protocol.threads={torch.get_num_threads()}"
    command = "benchmark", f"run={models / 'hub'}", *files, *brief, threads, "run_dir=out"
    assert "Transformers" in nat(*command, "decode.beam=1", "decode.iterations=4").ok().out
    (row,) = json.loads((tmp_path / "out/benchmark.json").read_text())["results"]
    assert (row["system"], row["beam"], row["iterations"]) == ("hub", 1, None)
    assert row["parameters"] > 0 and row["bleu"] is not None


def test_what_an_external_model_is_refused(models):
    command = "evaluate", f"run={models / 'hub'}", "run_dir=out"
    nat(*command).refused("held_out=RUN")
    nat(*command, f"held_out={RUN}", "decode.iterations=2").refused("iterations=2")
    files = (f"{key}={RUN / 'references/test.txt'}" for key in ("source", "reference"))
    nat(*command, *files).refused("languages=")
    nat("evaluate", f"run={RUN}", "prefix=x", "run_dir=out").refused("prefix is for a Hugging Face")


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["de", "__de__", "__zh__"], ["__de__", "__zh__"]),
        (["de", "deu_Latn", "zho_Hant", "zho_Hans"], ["deu_Latn", "zho_Hans"]),
        (["en_XX", "zh_CN", "de_DE"], ["de_DE", "zh_CN"]),
    ],
)
def test_a_multilingual_models_languages_are_found(tokens, expected):
    assert (
        language_tokens(ExternalName("m", WordRules("de", "zh"), ExternalSettings()), tokens)
        == expected
    )
    with pytest.raises(UserError, match="language_codes="):
        language_tokens(ExternalName("m", WordRules("de", "fr"), ExternalSettings()), tokens)
