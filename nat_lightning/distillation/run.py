"""Opens a corpus and a teacher from their settings, and distils one shard."""

from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import declared_only, listed
from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.settings import DataSettings
from nat_lightning.distillation.distill import MonolingualText, distill
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.distillation.teachers import ExternalTeacher, OwnTeacher, Teacher
from nat_lightning.inference.external import ExternalName, ExternalSettings, is_ours
from nat_lightning.inference.model import model_folder
from nat_lightning.store.run_folder import run_of_model


def distill_shard(
    settings: DistillationSettings,
    external: ExternalSettings,
    data: DataSettings,
    decode: dict[str, Any],
) -> int:
    """Translate this process's shard. Returns the number of chunks that other shards still owe."""
    corpus = open_corpus(data)
    paths = [Path(each).expanduser() for each in listed(settings.monolingual)]
    monolingual = MonolingualText.open(paths, corpus, data.reading.encoding) if paths else None
    common = (corpus.train.form, decode, settings.device, settings.precision, settings.batch_tokens)
    teacher: Teacher
    if is_ours(settings.teacher):
        teacher = OwnTeacher(settings.teacher, data.languages, *common)
    else:
        teacher = ExternalTeacher(ExternalName(settings.teacher, data.languages, external), *common)
    return distill(teacher, corpus.train, monolingual, data, settings)


def teachers_corpus(teacher: str) -> dict[str, Any]:
    """Return the `data` section of the run that trained `teacher`."""
    run = run_of_model(model_folder(Path(teacher))) if is_ours(teacher) else None
    if run is None:
        raise UserError(
            f"teacher={teacher} is not a run folder, so name the corpus to distil, as in "
            "data=text data.dir=DIR data.src=en data.tgt=de."
        )
    return declared_only(DataSettings, run.read_config().get("data", {}))
