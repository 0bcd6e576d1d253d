"""What lets an export start quickly, and install small."""

from itertools import product
from typing import Literal

import pytest
from helpers import ROOT

from nat_lightning import TranslationWarning, Translator, UserError
from nat_lightning.base.settings import Setting

KINDS = int, float, bool, str, int | float, int | None, str | None, Literal["a", "b"], list[int]
LIMITS = {}, {"ge": 1, "le": 3}, {"gt": 0, "lt": 1}, {"min_length": 2}
VALUES = 0, 1, 3, 4, 0.5, 1.0, True, False, None, "a", "c", "1", float("nan"), float("inf")


def test_a_value_that_skips_pydantic_is_one_that_it_would_leave_alone():
    skipped = 0
    for kind, limits in product(KINDS, LIMITS):
        declared = Setting("key", kind, ..., "", limits)
        for value in filter(declared._is_plainly_allowed, VALUES):
            (validated,) = declared._adapter.validate_python((value,))
            assert (validated, type(validated)) == (value, type(value))
            skipped += 1
    assert skipped > 40


def test_remembered_settings_still_warn_and_refuse():
    translator = Translator.load(ROOT / "tests/released/0.1.0/models/glat_dslp")
    for _ in range(2):
        with pytest.warns(TranslationWarning, match="one pass"):
            translator.translate([], iterations=2)
    translator.translate([], iterations=1)
    for wrong in (True, [1]):
        with pytest.raises(UserError, match="iterations"):
            translator.translate([], iterations=wrong)


def test_the_small_install_has_the_versions_that_are_tested():
    small, tested = (
        dict(line.split("==") for line in (ROOT / name).read_text().splitlines() if "==" in line)
        for name in ("requirements/runtime.txt", "constraints.txt")
    )
    shared = small.keys() & tested.keys()
    assert "onnxruntime" in shared
    assert {name: small[name] for name in shared} == {name: tested[name] for name in shared}
