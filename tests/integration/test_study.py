"""The study's stored scores, against a real evaluation."""

import numpy as np
import pytest
import run as study
from helpers import results
from study_results import Setting, StudyResults
from support.study_results import plant_seeds

from nat_lightning.evaluation.scores import Bleu
from nat_lightning.text.lines import read_lines


def test_kept_scores_give_the_paired_interval_of_their_text(trained, tmp_path):
    samples = []
    for model in ("layerglat", "at"):
        study.store_results(trained(model), tmp_path / "multi30k" / model, "nat-train")
        (row,) = results(trained(model))["results"]
        texts = ([*read_lines(trained(model) / row[key])] for key in ("hypotheses", "references"))
        samples.append(Bleu(*texts))
    sides = Setting("layerglat"), Setting("at")
    assert StudyResults(tmp_path).difference(*sides) is None
    plant_seeds(tmp_path, spread=0)
    value, radius = StudyResults(tmp_path).difference(*sides)
    assert value == pytest.approx(samples[0].score - samples[1].score)
    assert radius == pytest.approx(1.96 * np.std(samples[0].resampled - samples[1].resampled), 0.15)
