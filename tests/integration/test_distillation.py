"""nat-distill, and students trained on what it writes."""

import json

import pytest
import torch
from helpers import data_settings, nat, results, small_splits, text_data, train, training_text

from nat_lightning import Translator
from nat_lightning.data.preparation import prepare
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.distillation.teacher import Teacher
from nat_lightning.inference.external import ExternalSettings
from nat_lightning.text.lines import read_lines


@pytest.fixture
def distill(trained, corpus):
    for language, line in (("de", ""), ("en", "Nothing.")):
        path = corpus / f"train.{language}"
        path.write_text(f"{line}\n{path.read_text()}")
    common = (f"teacher={trained('at')}", *text_data(corpus), "chunk_lines=40", "precision=fp32")
    return lambda *overrides: nat("distill", *common, "run_dir=out", *overrides)


@pytest.fixture
def calls(monkeypatch):
    """The first line number of each chunk translated."""
    seen, translate = [], Teacher.translate
    monkeypatch.setattr(
        Teacher,
        "translate",
        lambda t, lines, n, show: seen.append(n) or translate(t, lines, n, show),
    )
    return seen


def test_a_student_gets_beam_five_targets_and_human_references(distill, trained, corpus, tmp_path):
    distill().ok()
    sources = list(read_lines(corpus / "train.de"))
    expected = Translator.load(trained("at")).translate(sources, beam=5)
    assert list(read_lines(tmp_path / "out/train.en")) == expected
    record = json.loads((tmp_path / "out/distillation.json").read_text())
    assert (record["lines"], record["teacher"]["model"], record["teacher"]["beam"]) == (
        151,
        "at",
        5,
    )

    data = prepare(data_settings(*text_data(corpus), "data.distilled=out"))
    assert (
        training_text(data)
        == list(zip(sources, expected, strict=True))[1:]
        != small_splits()["train"]
    )
    assert data.held_out == prepare(data_settings(*text_data(corpus))).held_out
    train("student", *text_data(corpus), "model=at", "data.distilled=out").ok()
    assert results(tmp_path / "student")["trained_with"]["data.distilled"] == "out"


def test_the_corpus_defaults_to_the_teachers_own(corpus, tmp_path):
    train("teacher", *text_data(corpus), "model=at").ok()
    corpus.rename("moved")
    nat("distill", "teacher=teacher", "run_dir=out").refused("corpus does not exist")
    nat("distill", "teacher=teacher", "run_dir=out", "data.dir=moved").ok()
    assert len(list(read_lines(tmp_path / "out/train.en"))) == 150


def test_a_moses_teachers_tokens_reach_the_student_unchanged(corpus, tmp_path, monkeypatch):
    moses = (*text_data(corpus), "data.tokenizer=bpe", "data.lowercase=true", "data.robust=false")
    train("teacher", *moses, "model=at").ok()
    tokens = "the dog . the cat ."
    monkeypatch.setattr(Teacher, "translate", lambda _, lines, *rest: [tokens] * len(lines))
    nat("distill", "teacher=teacher", "run_dir=out").ok()
    for student, expected in ((moses, tokens), (text_data(corpus), "the dog. the cat.")):
        data = prepare(data_settings(*student, "data.distilled=out"))
        assert data.tokenizer.decode(data.targets[0].tolist(), "tokenized") == expected


def test_a_robust_moses_teacher_writes_raw_text(corpus):
    train("teacher", *text_data(corpus), "data.tokenizer=bpe", "model=at").ok()
    teacher = Teacher(
        DistillationSettings("teacher", "out"), ExternalSettings(), ("de", "en"), "raw", {}
    )
    assert teacher.record["text"] == "raw"


def test_resuming_and_shards_redo_nothing(distill, calls, corpus, tmp_path, monkeypatch):
    distill("run_dir=whole").ok()
    calls.clear()
    translate = Teacher.translate

    def interrupted(teacher, lines, first_line, show):
        if first_line == 81:
            raise KeyboardInterrupt
        return translate(teacher, lines, first_line, show)

    with monkeypatch.context() as patch:
        patch.setattr(Teacher, "translate", interrupted)
        assert distill("shards=2").status == 130
    assert "2 chunks to go" in distill("shards=2").ok().out
    train("student", *text_data(corpus), "data.distilled=out").refused("unfinished")
    distill("shards=2", "shard=1").ok()
    distill().ok()
    assert calls == [1, 81, 41, 121]
    assert (tmp_path / "out/train.en").read_bytes() == (tmp_path / "whole/train.en").read_bytes()


def test_shards_swept_with_multirun_share_a_folder(distill, tmp_path):
    distill("-m", "shards=2", "shard=0,1").ok()
    assert len(list(read_lines(tmp_path / "out/train.en"))) == 151


def test_mismatches_are_refused(distill, corpus, tmp_path):
    distill().ok()
    distill("decode.beam=2").refused("beam was 5")
    distill("data.src=en", "data.tgt=de", "run_dir=back").refused("translates de-en")
    distill(f"run_dir={corpus}").refused("train.en exists")
    distill("shard=1").refused("shard")
    distill("teacher=./nowhere").refused("does not exist")
    train("student", "data=toy", "data.distilled=out").refused("another corpus", "151")
    train("student", "data=toy", f"data.distilled={corpus}").refused("nat-distill")
    (tmp_path / "out/train.en").write_text("cut\n")
    train("student", *text_data(corpus), "data.distilled=out").refused("truncated")


@pytest.fixture
def t5(tmp_path):
    """An untrained T5 with a vocabulary of the toy grammar's words."""
    import tokenizers
    import transformers

    words = sorted({word for pair in small_splits()["train"] for word in " ".join(pair).split()})
    vocabulary = {word: i for i, word in enumerate(["<pad>", "</s>", "<unk>", "task:", *words])}
    by_word = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    by_word.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=by_word, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    tasks = {"translation_de_to_en": {"prefix": "task: "}}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(
            vocab_size=len(vocabulary),
            decoder_start_token_id=0,
            task_specific_params=tasks,
            initializer_factor=4.0,
            **shape,
        )
    )
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "t5")
    return model.eval(), tokenizer


def test_a_hugging_face_teacher(t5, distill, corpus, tmp_path):
    model, tokenizer = t5
    distill("teacher=t5", "batch_tokens=1", "chunk_lines=4", "shards=38").ok()
    expected = [""]
    for source in list(read_lines(corpus / "train.de"))[1:4]:
        ids = tokenizer(f"task: {source}", return_tensors="pt").input_ids
        output = model.generate(
            ids, num_beams=5, early_stopping=True, max_new_tokens=2 * ids.size(1) + 10
        )
        expected.append(tokenizer.decode(output[0], skip_special_tokens=True))
    assert len(set(expected)) > 2
    assert list(read_lines(tmp_path / "out/chunks/000000.txt")) == expected
    distill("teacher=t5", "data.src=en", "data.tgt=de").refused("de_to_en")
    nat("distill", "teacher=t5", "run_dir=other").refused("name the corpus")


def test_a_t5_teacher_is_kept_out_of_fp16(t5, distill, monkeypatch):
    precisions, module = set(), "nat_lightning.inference.backends.hub"
    monkeypatch.setattr(f"{module}.choose_precision", lambda *_: "fp16")  # as on a T4
    monkeypatch.setattr(
        "nat_lightning.inference.devices.autocast",
        lambda _, precision: precisions.add(precision) or torch.no_grad(),
    )
    brief = "teacher=t5", "chunk_lines=4", "shards=38"
    distill(*brief, "precision=fp16").refused("T5", "overflows")
    distill(*brief, "precision=auto").ok()
    assert precisions == {"fp32"}


def test_a_teacher_that_overflows_in_fp16_writes_nothing(t5, distill, monkeypatch, tmp_path):
    (model, tokenizer), module = t5, "nat_lightning.inference.backends.hub"
    model.config.model_type = "marian"
    torch.nn.init.constant_(model.lm_head.weight, 1e6)
    parts = {"AutoTokenizer": tokenizer, "AutoModelForSeq2SeqLM": model, "AutoConfig": model.config}
    monkeypatch.setattr(f"{module}.from_pretrained", lambda kind, *_: parts[kind])
    monkeypatch.setattr(f"{module}.choose_precision", lambda *_: "fp16")
    distill("teacher=t5", "precision=auto").refused("overflows in fp16", "precision=fp32")
    assert not list(tmp_path.glob("out/chunks/*.txt"))
