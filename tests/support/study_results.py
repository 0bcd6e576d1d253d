"""Writes made-up scores in the form of the study's results."""

import run as study


def plant_seeds(folder, spread):
    """Two runs with three seeds each, whose one-pass BLEU has that standard deviation."""
    for suffix, luck in (("", -spread), ("_seed2", 0), ("_seed3", spread)):
        for model in ("layerglat", "cmlm"):
            planted(folder, f"{model}_kd{suffix}", {1: 30 + luck, 10: 32 + 1.1 * luck})


def planted(folder, name, by_passes):
    rows = [
        {"split": split, "iterations": passes, "length_beam": 1, "layers": 3, "bleu": bleu}
        | {"beam": None, "bleu_resampled": "0 0"}
        for passes, bleu in by_passes.items()
        for split in ("valid", "test")
    ]
    document = {"format": "nat-lightning/results", "version": 1, "decoder_layers": 3}
    document |= {"training": {"updates": 5}, "parameters_by_layer": [1, 2, 3], "results": rows}
    (folder / "multi30k" / name).mkdir(parents=True)
    (folder / "multi30k" / name / "results.json").write_text(study.compact(document))
