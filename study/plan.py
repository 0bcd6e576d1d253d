"""Lists every run of the study. $DATA holds the corpora, and $RUNS gets the runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One command of the study, and the steps that must finish before it."""

    command: str  # writes $RUNS/<its name>
    needs: tuple[str, ...] = ()


_QUIET = "logger=csv callbacks=none"
_CORPORA = {
    "presets": "experiment=multi30k data.dir=$DATA/multi30k",
    "multi30k": "experiment=multi30k data.dir=$DATA/multi30k",
    "iwslt14-part": "experiment=midsize data=iwslt14 data.dir=$DATA/iwslt14-part",
    "slides": "experiment=multi30k data.dir=$DATA/multi30k data.src=en data.tgt=de",
}
_GUM = "'treebank=[$DATA/treebanks/en_gum-ud-dev.conllu,$DATA/treebanks/en_gum-ud-test.conllu]'"
_PROTOCOL = " ".join(
    f"protocol.{key}"
    for key in ("sentences=50", "latency_sentences=50", "threads=1", "batch_tokens=2048")
)
_SHORTLIST = "'shortlist=[$DATA/multi30k/train.de.gz,$DATA/multi30k/train.en.gz]'"
_PASSES = "'decode.iterations=[1,2,4,10]'"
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


def _time(corpus: str, name: str, runs: list[str], grid: str = "") -> None:
    """Adds a benchmark of the runs together with their teacher, so that all use one machine."""
    name, needs = f"{corpus}/speed/{name}", tuple(f"{corpus}/{run}" for run in ("at", *runs))
    models = f"'run=[{','.join(f'$RUNS/{run}' for run in needs)}]'"
    words = "nat-benchmark", models, grid, _SHORTLIST, _PROTOCOL, f"run_dir=$RUNS/{name}"
    STEPS[name] = Step(" ".join(filter(None, words)), needs)


def _analyse(name: str, run: str, overrides: str) -> None:
    command = f"nat-analyze run=$RUNS/slides/{run} {overrides} decoder_sentences=0 logger=csv"
    needs = (f"slides/{run.partition('/')[0]}",)
    STEPS[f"slides/{name}"] = Step(f"{command} run_dir=$RUNS/slides/{name}", needs)


for _corpus in _CORPORA:
    _own = {"presets": " 'decode.beam=[1,5]'", "slides": " trainer.max_steps=1000"}
    _train(f"{_corpus}/at", f"model=at{_own.get(_corpus, '')}", distilled=False)
    STEPS[f"{_corpus}/distilled"] = Step(
        f"nat-distill teacher=$RUNS/{_corpus}/at run_dir=$RUNS/{_corpus}/distilled",
        (f"{_corpus}/at",),
    )

# The Multi30k presets as they are shipped.
_PRESETS = {
    **dict.fromkeys(("nat", "glat", "dat"), ""),
    "layerglat_dat": "decode.layers=all",
    "layerglat": "'decode.iterations=[1,4,10]' 'decode.length_beam=[1,3]'",
}
for _seed, _suffix in ((1, ""), (2, "_seed2")):
    for _model, _grid in _PRESETS.items():
        _train(f"presets/{_model}{_suffix}", f"model={_model} seed={_seed} {_grid}".strip())
    _evaluate(f"presets/threshold{_suffix}", f"layerglat{_suffix}", "decode.threshold=0.5")
    _evaluate(f"presets/dat_viterbi{_suffix}", f"dat{_suffix}", "decode.path=viterbi")
# Table 1. LayerGLAT's first seed is also the full decoder of Figures 2 to 4.
_train("multi30k/layerglat_kd", "sweep=table1 model=layerglat decode.layers=all")
for _model in ("at", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco"):
    _train(f"multi30k/{_model}_kd", f"sweep=table1 model={_model}")
for _model in ("layerglat", "glat_dslp", "cmlm"):
    for _seed in (2, 3):
        _train(f"multi30k/{_model}_kd_seed{_seed}", f"sweep=table1 model={_model} seed={_seed}")
for _model in ("ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat"):
    _train(f"multi30k/{_model}_kd", f"sweep=table1 model={_model}")
# Table 2.
for _model in ("layerglat", "cmlm", "dat"):
    _train(f"multi30k/{_model}", f"sweep=table2 model={_model}", distilled=False)
# Figures 2 to 4.
for _system in ("at_1_layer", "at_2_layers"):
    _train(f"multi30k/{_system}_kd", f"sweep=figure2 system={_system}")
for _ratio in (0, 0.1, 0.3, 0.7):
    _train(f"multi30k/ratio_{_ratio}_kd", f"sweep=figure3 model.glance_ratio={_ratio}")
_train("multi30k/last_layer_kd", "sweep=figure4 model.glance_layer=last")
# A control: NAT and LayerGLAT with equal updates, and the network of recipe=paper.
_SWITCHES = "pre_norm", "rotary", "soft_copy", "residual_fusion"
_PAPERS = " ".join(f"model.network.{key}=false" for key in _SWITCHES) + " trainer.max_steps=1400"
for _model in ("layerglat", "nat"):
    _train(f"multi30k/{_model}_paper_kd", f"model={_model} {_PAPERS}", warm=False)
# The paper's own kind of text.
_train(
    "iwslt14-part/layerglat_kd", "model=layerglat 'decode.iterations=[1,10]' decode.length_beam=3"
)
_train("iwslt14-part/dat_kd", "model=dat")
_evaluate("iwslt14-part/dat_beam", "dat_kd", "decode.path=beam")

_BOTH = "'decode.beam=[1,5]' decode.path=lookahead"
_time("presets", "one_pass", ["nat", "glat", "dat", "layerglat_dat"], _BOTH)
_time("presets", "passes", ["layerglat"], "'decode.iterations=[1,4,10]' 'decode.length_beam=[1,3]'")
for _model in ("nat", "glat", "dslp", "glat_dslp", "at_1_layer", "at_2_layers"):
    _time("multi30k", f"{_model}_kd", [f"{_model}_kd"])
for _run in ("cmlm_kd", "disco_kd"):
    _time("multi30k", _run, [_run], f"{_PASSES} 'decode.length_beam=[1,5]'")
_EXITS = f"{_PASSES} 'decode.length_beam=[1,3]' decode.layers=all"
_time("multi30k", "layerglat_kd", ["layerglat_kd"], _EXITS)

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
