"""Lists every run of the study. $DATA holds the corpora, and $RUNS gets the runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One command of the study, and the steps that must finish before it."""

    command: str  # writes $RUNS/<its name>
    needs: tuple[str, ...] = ()


_QUIET = "logger=csv callbacks=none"
_CORPORA = {
    "multi30k": "experiment=multi30k data.dir=$DATA/multi30k",
    "iwslt14-part": "experiment=midsize data=iwslt14 data.dir=$DATA/iwslt14-part",
    "slides": "experiment=multi30k data.dir=$DATA/multi30k data.src=en data.tgt=de",
}
_GUM = "'treebank=[$DATA/treebanks/en_gum-ud-dev.conllu,$DATA/treebanks/en_gum-ud-test.conllu]'"
_PROTOCOL = " ".join(
    f"protocol.{key}"
    for key in ("sentences=100", "latency_sentences=100", "threads=1", "batch_tokens=2048")
)
_SHORTLIST = "'shortlist=[$DATA/multi30k/train.de.gz,$DATA/multi30k/train.en.gz]'"
_PASSES = "'decode.iterations=[1,2,4,10]'"
_TEST = "'evaluate.splits=[test]'"
_SOURCE = "source=$DATA/multi30k/test_2016_flickr.de.gz"
STEPS: dict[str, Step] = {}


def _train(name: str, overrides: str, distilled: bool = True, warm: bool = True) -> None:
    corpus = name.partition("/")[0]
    words = ["nat-train", _CORPORA[corpus], _QUIET, overrides]
    words += [f"init_from=$RUNS/{corpus}/at"] * (distilled and warm)
    words += [f"data.distilled=$RUNS/{corpus}/distilled"] * distilled
    words.append(f"{'hydra.sweep.dir' if 'sweep=' in overrides else 'run_dir'}=$RUNS/{name}")
    STEPS[name] = Step(" ".join(words), (f"{corpus}/distilled",) * distilled)


def _evaluate(name: str, run: str, overrides: str) -> None:
    run = f"{name.partition('/')[0]}/{run}"
    STEPS[name] = Step(f"nat-evaluate run=$RUNS/{run} {overrides} run_dir=$RUNS/{name}", (run,))


def _shorten(run: str) -> str:
    """Adds a short run of a Multi30k step, which is enough for timing, and returns its name."""
    name, full = f"multi30k/short/{run}", STEPS[f"multi30k/{run}"]
    command, _, folder = full.command.rpartition(" ")
    key = folder.partition("=")[0]
    STEPS[name] = Step(f"{command} trainer.max_steps=300 {key}=$RUNS/{name}", full.needs)
    return name


def _time(name: str, runs: list[str], grid: str) -> None:
    """Adds a benchmark of the runs together with their teacher, so that all use one machine."""
    # DisCo stops when its output settles, so its speed does depend on its training.
    timed = (f"multi30k/{run}" if run == "disco_kd" else _shorten(run) for run in runs)
    name, needs = f"multi30k/speed/{name}", ("multi30k/at", *timed)
    models = f"'run=[{','.join(f'$RUNS/{run}' for run in needs)}]'"
    words = "nat-benchmark", models, grid, _SOURCE, _SHORTLIST, _PROTOCOL, f"run_dir=$RUNS/{name}"
    STEPS[name] = Step(" ".join(words), needs)


def _analyse(name: str, run: str, overrides: str) -> None:
    command = f"nat-analyze run=$RUNS/slides/{run} {overrides} decoder_sentences=0 logger=csv"
    needs = (f"slides/{run.partition('/')[0]}",)
    STEPS[f"slides/{name}"] = Step(f"{command} run_dir=$RUNS/slides/{name}", needs)


for _corpus in _CORPORA:
    _own = {"multi30k": " 'decode.beam=[1,5]'", "slides": " trainer.max_steps=1000"}
    _train(f"{_corpus}/at", f"model=at{_own.get(_corpus, '')}", distilled=False)
    STEPS[f"{_corpus}/distilled"] = Step(
        f"nat-distill teacher=$RUNS/{_corpus}/at run_dir=$RUNS/{_corpus}/distilled",
        (f"{_corpus}/at",),
    )

# Table 1. LayerGLAT's first seed is also the full decoder of Figures 2 to 4.
_train("multi30k/layerglat_kd", "sweep=table1 model=layerglat decode.layers=all")
for _seed in (2, 3):
    _train(
        f"multi30k/layerglat_kd_seed{_seed}", f"sweep=table1 model=layerglat seed={_seed} {_TEST}"
    )
for _model in ("nat", "glat", "dat"):
    _train(f"multi30k/{_model}_kd", f"sweep=table1 model={_model}")
for _model in ("at", "dslp", "glat_dslp", "cmlm", "disco"):
    _train(f"multi30k/{_model}_kd", f"sweep=table1 model={_model} {_TEST}")
_train("multi30k/layerglat_dat_kd", "sweep=table1 model=layerglat_dat decode.layers=all")
_evaluate("multi30k/threshold", "layerglat_kd", "decode.threshold=0.5")
_evaluate("multi30k/dat_viterbi", "dat_kd", "decode.path=viterbi")
# Table 2.
for _model in ("layerglat", "cmlm"):
    _train(f"multi30k/{_model}", f"sweep=table2 model={_model} {_TEST}", distilled=False)
# Figures 2 to 4.
for _system in ("at_1_layer", "at_2_layers"):
    _train(f"multi30k/{_system}_kd", f"sweep=figure2 system={_system} {_TEST}")
for _ratio in (0, 0.1, 0.3, 0.7):
    _train(f"multi30k/ratio_{_ratio}_kd", f"sweep=figure3 model.glance_ratio={_ratio}")
_train("multi30k/last_layer_kd", "sweep=figure4 model.glance_layer=last 'evaluate.splits=[valid]'")
# The paper's own kind of text.
_train(
    "iwslt14-part/layerglat_kd", "model=layerglat 'decode.iterations=[1,10]' decode.length_beam=3"
)
_train("iwslt14-part/dat_kd", "model=dat")
_evaluate("iwslt14-part/dat_beam", "dat_kd", "decode.path=beam")

_ONE_PASS = [f"{_model}_kd" for _model in ("nat", "glat", "dslp", "glat_dslp", "dat")]
_time("one_pass", _ONE_PASS, "'decode.beam=[1,5]' decode.path=lookahead")
_time("layerglat", ["layerglat_kd"], f"{_PASSES} 'decode.length_beam=[1,3]'")
_time("mask_predict", ["cmlm_kd", "disco_kd"], f"{_PASSES} decode.length_beam=5")
_EXITS = "'decode.iterations=[1,10]' decode.length_beam=3 decode.layers=all"
_time("exits", ["at_1_layer_kd", "at_2_layers_kd", "layerglat_kd"], f"{_EXITS} runtime=pytorch")
_time("graph_exits", ["layerglat_dat_kd"], "decode.layers=all decode.path=lookahead")

# The head study compares the models' own heads, so they do not start from the teacher's.
_SLIDES = "sweep=slides depth=3-3,6-1 trainer.max_steps=1000 launcher=parallel"
_train("slides/models", _SLIDES, warm=False)
_analyse("heads", "models", _GUM)
_analyse("gradient", "models/depth-3-3_model-layerglat", "pruning.method=gradient")
_analyse(
    "l0",
    "at",
    "pruning.method=l0 'pruning.penalties=[0.1,0.3,1]' pruning.random_orders=1 pruning.split=valid",
)
