"""nat-train fine-tunes Hugging Face models, and what it makes is a run like any other."""

import json
import shutil

import pytest
import torch
from helpers import QUICK, ROOT, STEP, nat, results, shell, weights
from sacrebleu import corpus_chrf
from support.serving import running

from nat_lightning import Translator, build
from nat_lightning.data.batch import Batch
from nat_lightning.inference.loading import open_engine
from nat_lightning.server.direction import Direction
from nat_lightning.store.run_folder import RunFolder, read_metrics
from nat_lightning.text.lines import read_lines
from nat_lightning.training.module import TranslationModule

transformers = pytest.importorskip("transformers")
from support import hub_models  # noqa: E402

CORPUS = ROOT / "tests/released/0.1.0/corpus"
DATA = "data=text", f"data.dir={CORPUS}", "data.src=de", "data.tgt=en"
SOURCES, TARGETS = (list(read_lines(CORPUS / f"test.{side}")) for side in ("de", "en"))
BRIEF = "model=at", *DATA, "logger=csv", "evaluate.splits=[test]", "model.decoding.beam=1"
LEARNING = "trainer.max_epochs=8", "optim.lr=0.02"
LEARNING += ("data.tokens_per_update=200", "trainer.precision=fp32")
CODES = {
    hub_models.m2m100: ("de", "en"),
    hub_models.nllb: ("deu_Latn", "eng_Latn"),
    **dict.fromkeys((hub_models.mbart25, hub_models.mbart50), ("de_DE", "en_XX")),
}


def fine_tune(parent, folder, *overrides):
    return nat("train", *BRIEF, f"init_from={parent}", f"run_dir={folder}", *overrides)


def plain(folder):
    kinds = transformers.AutoTokenizer, transformers.AutoModelForSeq2SeqLM
    return (kind.from_pretrained(folder) for kind in kinds)


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return hub_models.released(hub_models.t5, tmp_path_factory.mktemp("released") / "t5")


@pytest.fixture(scope="module")
def tuned(t5):
    """A run that has learned some of the toy grammar. Treat it as read-only."""
    fine_tune(t5, t5.with_name("tuned"), *LEARNING).ok()
    return t5.with_name("tuned")


@pytest.mark.parametrize("family", hub_models.FAMILIES)
def test_each_family_trains_and_translates_as_transformers_does(family, tmp_path):
    parent = hub_models.released(family, tmp_path / "hub")
    module, data = build(
        "model=at",
        *DATA,
        f"init_from={parent}",
    )
    tokenizer, model = plain(parent)
    if family in CODES:
        tokenizer.src_lang, tokenizer.tgt_lang = CODES[family]
    lines = [hub_models.T5_PREFIX * family.__name__.endswith("t5") + line for line in SOURCES]
    given = tokenizer(lines, text_target=TARGETS, padding=True, return_tensors="pt")
    labels = given["labels"].masked_fill_(given["labels"] == tokenizer.pad_token_id, -100)
    output = model.float()(**given)
    expected = output.loss.item()
    if family is hub_models.mbart25:  # its language follows eos, where no search goes on
        labels = labels.masked_fill(labels == tokenizer.convert_tokens_to_ids("en_XX"), -100)
        expected = torch.nn.functional.cross_entropy(output.logits.mT, labels).item()

    encode = data.prepared.tokenizer.encode
    batch = Batch.of(encode(SOURCES, "source"), encode(TARGETS, "target"))
    (term,) = module.objective(module.network.eval(), batch, STEP).values()
    assert (term.total / term.count).item() == pytest.approx(expected, abs=1e-3)
    term.total.backward()
    assert all(p.grad is not None for p in module.parameters() if p.requires_grad)  # as DDP needs
    assert not getattr(module.network.model.config, "decoder_layerdrop", 0)
    torch.optim.Adam(module.parameters(), 0.01).step()

    module.save(tmp_path / "saved")
    tokenizer, model = plain(tmp_path / "saved")  # which must need no word about the languages
    trained = module.network.model.state_dict()
    torch.testing.assert_close(model.state_dict(), trained, rtol=0, atol=0)
    if family is hub_models.marian:  # CTranslate2 starts its decoder from zeros
        assert not model.get_input_embeddings().weight[-1].any()
    translator = Translator.load(tmp_path / "saved", precision="fp32")
    for line, source in zip(lines[:2], SOURCES, strict=False):
        given = tokenizer(line, return_tensors="pt")
        (row,) = model.generate(**given, max_new_tokens=2 * given["input_ids"].size(1) + 10)
        text = " ".join(tokenizer.decode(row, skip_special_tokens=True).split())
        assert translator.translate([source], beam=1) == module([source], beam=1) == [text]
        if family in CODES:
            assert CODES[family][1] in tokenizer.decode(row[:2])


def test_it_learns_after_validating_the_untouched_model(tuned):
    curve = {
        k: x["val/bleu"] for k, x in read_metrics(tuned / "metrics.csv").items() if "val/bleu" in x
    }
    last = results(tuned)["training"]["updates"]
    assert list(curve) == [0, last] and curve[last] > curve[0]
    assert results(tuned)["training"]["averaged_steps"] == [last]


def test_it_never_ends_worse_than_it_began(tuned, tmp_path):
    ruin = "optim.lr=3", "trainer.max_steps=2", "trainer.keep_best=3", "trainer.precision=fp32"
    fine_tune(tuned, tmp_path / "run", *ruin).ok()
    assert results(tmp_path / "run")["training"]["averaged_steps"] == [0]
    assert weights(tmp_path / "run") == weights(tuned)


def test_settings_follow_the_model_and_the_corpus_unless_typed(t5):
    module, data = build("experiment=multi30k", "model=at", *DATA, f"init_from={t5}")
    assert (module.optim.lr, module.optim.muon_lr) == (5e-4, None)
    assert data.settings.tokens_per_update == 512
    dropouts = [each for each in module.modules() if isinstance(each, torch.nn.Dropout)]
    assert {(each.p, each.training) for each in dropouts} == {(0.1, True)}
    module, _ = build("model=at", *DATA, f"init_from={t5}", "optim=adamw", "model.dropout=0.3")
    assert module.optim.schedule == "inverse_sqrt"
    assert {each.p for each in module.modules() if isinstance(each, torch.nn.Dropout)} == {0.3}


def test_a_typed_prefix_stays_with_the_model(t5, tmp_path):
    keys = "prefix=Hund", "trainer.max_steps=1", "data.max_length=64"
    assert "passed" in fine_tune(t5, "trial", *keys, "trainer.fast_dev_run=true").ok().err
    assert "de: Hund" in fine_tune(t5, "run", *keys).ok().err
    tokenizer = open_engine("run/model", "cpu", "fp32").model.tokenizer
    assert tokenizer.decode(tokenizer.encode([" sieht"])[0]) == "Hund sieht"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("size=tiny", "size cannot apply"),
        ("data.vocab_size=100", "data.vocab_size cannot apply"),
        ("trainer.compile=true", "trainer.compile cannot apply"),
        ("model=layerglat", "teacher="),
        ("data.text=tokenized", "reads raw text"),
        ("init_from=nobody/nothing", "nobody/nothing does not exist"),
        ("data.src=en data.tgt=de", "translates de_to_en, not en_to_de"),
        ("data.micro_batch_tokens=1000000000000", "GB of memory"),
        ("init_from=null prefix=x", "prefix is for a Hugging Face"),
    ],
)
def test_a_refusal_comes_before_the_weights_are_read(t5, tmp_path, override, words):
    shutil.copytree(t5, tmp_path / "hub", ignore=shutil.ignore_patterns("*.safetensors"))
    fine_tune(tmp_path / "hub", tmp_path / "run", *override.split()).refused(words)


def test_a_stopped_run_resumes_exactly_and_can_be_replayed(t5, tuned, tmp_path, monkeypatch):
    step, run = TranslationModule.training_step, tmp_path / "run"
    for stop in (0, 7):  # after only the first validation, and between two updates

        def stopping(module, *arguments, stop=stop):
            if module.global_step == stop:
                raise OSError("The plug was pulled.")
            step(module, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(TranslationModule, "training_step", stopping)
            fine_tune(t5, run, *LEARNING, "trainer.save_every=5").refused("plug")
    assert "Resuming from update 5" in fine_tune(t5, run, *LEARNING).ok().err
    assert weights(run) == weights(tuned)
    assert "already finished" in fine_tune(t5, run, *LEARNING).ok().err
    nat("train", "--config-path", run, "--config-name", "config", "run_dir=again").ok()
    assert weights(tmp_path / "again") == weights(tuned)


def test_two_devices_make_the_updates_of_one(tmp_path):
    parent = hub_models.released(hub_models.marian, tmp_path / "hub")
    keys = "trainer.max_steps=2", "trainer.validate_every=2", "model.dropout=0", "optim.lr=0.01"
    keys += ("trainer.precision=fp32", "trainer.accelerator=cpu")
    fine_tune(parent, "one", *keys).ok()
    shell("train", *BRIEF, f"init_from={parent}", "run_dir=two", *keys, "trainer.devices=2").ok()
    one, two = (read_metrics(tmp_path / run / "metrics.csv") for run in ("one", "two"))
    assert two[0]["val/bleu"] == pytest.approx(one[0]["val/bleu"], abs=0.1)
    assert two[2]["train/loss"] == pytest.approx(one[2]["train/loss"], rel=1e-3)


def test_a_sweep_of_rates_has_its_report(t5, tmp_path, jobs_in_this_process, blank_figures):
    keys = f"init_from={t5}", "optim.lr=0.001,0.01", "trainer.max_steps=1", "hydra.sweep.dir=sweep"
    nat("train", "-m", *BRIEF, *keys).ok()
    assert "0.001" in (tmp_path / "sweep/report/index.html").read_text()


def test_the_other_commands_take_the_run(tuned, tmp_path, blank_figures):
    (row,) = results(tuned)["results"]
    expected, text = (tuned / row["hypotheses"]).read_text(), (CORPUS / "test.de").read_text()
    for model in (tuned, tuned / "model", tuned / "checkpoints/last.ckpt"):
        assert nat("translate", model, "--precision", "fp32", stdin=text).ok().out == expected
    nat("evaluate", f"run={tuned}", "run_dir=scored", "precision=fp32").ok()
    assert results(tmp_path / "scored")["results"][0]["bleu"] == row["bleu"]
    untouched = RunFolder(tuned).read_config()["init_from"]
    nat("evaluate", f"run={untouched}", f"held_out={tuned}", "run_dir=before", "decode.beam=1").ok()
    nat("report", tuned, "before", "--out", "report").ok()
    nat("export", tuned, "out").refused("teacher=")
    shutil.copytree(tuned / "model", tmp_path / "damaged")
    (tmp_path / "damaged/direction.json").write_text(json.dumps({"languages": ["en", "de"]}))
    nat("translate", "damaged", stdin="Hund").refused("checksum")


def test_it_serves_translations_and_traces(tuned):
    (expected,) = Translator.load(tuned).translate(SOURCES[:1])
    with running(Direction(open_engine(tuned, "cpu", "auto"))) as client:
        assert client.translated(SOURCES[0]) == expected
        status, reply = client.trace(SOURCES[0])
    assert status == 200 and expected in json.dumps(reply, ensure_ascii=False)


def test_it_teaches_a_student(tuned, tmp_path, jobs_in_this_process):
    said = nat("train", *QUICK, *DATA, f"teacher={tuned}", "run_dir=student").ok().err
    assert "starts from random" in said and "CTranslate2 int8" in said
    assert len(list(read_lines(tmp_path / "student/distilled/train.en"))) == 150


def test_a_conversion_is_used_only_if_it_agrees(
    tuned, tmp_path, monkeypatch, int8_weights_in_floats
):
    ctranslate2 = pytest.importorskip("ctranslate2")
    from nat_lightning.inference.backends.ctranslate2 import CTranslate2Model

    def distil(folder, *keys):
        keys += (f"teacher={tuned}", "decode.beam=1", f"run_dir={folder}")
        return nat("distill", *keys).ok().err, list(read_lines(tmp_path / folder / "train.en"))

    monkeypatch.setattr("nat_lightning.base.terminal._SECONDS_BETWEEN_LINES", 0)
    # A model this small and unsure of itself loses far more to rounding than a released one.
    monkeypatch.setattr("nat_lightning.distillation.teacher._LEAST_AGREEMENT", 55)
    said, exact = distil("exact", "precision=fp32")
    assert "CTranslate2" not in said
    assert said.count(" left") > 1  # within its one chunk
    said, fast = distil("fast")
    assert "Distilling in CTranslate2" in said
    assert corpus_chrf(fast, [exact]).score > 55

    monkeypatch.setattr(CTranslate2Model, "_search", lambda _, sources, *rest: sources)
    said, kept = distil("wrong")
    assert "Distilling in Transformers" in said
    assert corpus_chrf(kept, [exact]).score > 55
    monkeypatch.setattr(ctranslate2.converters, "TransformersConverter", None)
    assert "cannot convert" in distil("unsupported")[0]
