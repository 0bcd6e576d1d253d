"""Scores length candidates with an autoregressive teacher, in one teacher-forced pass."""

from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.data.batch import pad_sentences
from nat_lightning.inference.external import ExternalName, ExternalSettings, is_ours
from nat_lightning.inference.external_model import ExternalModel
from nat_lightning.inference.model import Model
from nat_lightning.models.transformer import AutoregressiveNetwork
from nat_lightning.text.vocabulary import PAD


def load_reranker(
    name: str | Path | None,
    model: Model,
    device: torch.device,
    precision: str,
    external: ExternalSettings | None = None,
) -> Model | ExternalModel | None:
    """Load one of our models, or an external one for the languages of `model`."""
    external = external or ExternalSettings()
    if name is not None and not is_ours(name):
        return ExternalName(str(name), model.languages, external).open(str(device), precision)
    external.require_unused()
    teacher = None if name is None else Model.load(Path(name))
    if teacher is not None and teacher.origin is None:
        teacher.module.to(device)
    return teacher


def require_reranker(model: Model, teacher: Model | ExternalModel) -> None:
    """Refuse a teacher that cannot score this model's candidates."""
    if isinstance(teacher, Model) and teacher.family.is_parallel:
        raise UserError(f"A reranker must be autoregressive (model=at), not {teacher.card.name}.")
    if not model.family.is_parallel:
        raise UserError(f"The {model.card.name} model has no length candidates to rerank.")
    if model.direction != teacher.direction:
        raise UserError(
            f"The reranker translates {teacher.direction}, but the model {model.direction}."
        )


def teacher_scores(
    teacher: Model | ExternalModel, sources: list[str], candidates: list[str], form: str
) -> Tensor:
    """Return the teacher's mean log-probability of each candidate, eos included, [sentences, m].

    It works on text, so the two models need not share a vocabulary.
    """
    if isinstance(teacher, ExternalModel):
        teacher.require_raw(form)
        repeated = [line for line in sources for _ in range(len(candidates) // len(sources))]
        return torch.tensor(teacher.mean_scores(repeated, candidates)).view(len(sources), -1)
    network, encode = cast(AutoregressiveNetwork, teacher.network), teacher.tokenizer.encode
    room = network.architecture.max_positions - 2  # a longer text is judged on its beginning
    source, targets = (
        pad_sentences([ids[:room] for ids in side]).to(network.device)
        for side in (encode(sources, "source", form), encode(candidates, "target", form))
    )
    means = network.forced_scores(source, targets).sum(1) / (targets[:, 1:] != PAD).sum(1)
    return means.view(len(sources), -1)
