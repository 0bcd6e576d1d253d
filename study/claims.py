"""Lists the LayerGLAT paper's claims, as differences in BLEU and as ratios of speed."""

from dataclasses import dataclass
from functools import partial

from study_results import Setting


@dataclass(frozen=True)
class Claim:
    """A claim that the BLEU of `better` exceeds that of `worse` by more than `above`."""

    text: str
    published: str  # on IWSLT14, where the paper has it
    better: Setting
    worse: Setting
    above: float = 0.0  # what the difference must exceed


@dataclass(frozen=True)
class SpeedClaim:
    """A claim that `fast` is more than `above` times as fast as the teacher."""

    text: str
    published: str  # on a GPU
    fast: Setting
    above: float = 1.0  # what the ratio must exceed


def verdict(low: float, high: float, above: float) -> str:
    """Says whether the interval from `low` to `high` lies above the threshold, below, or across."""
    if low > above:
        return "holds"
    return "does not hold" if high < above else "cannot be told"


ours, valid = partial(Setting, "layerglat_kd"), partial(Setting, split="valid")
cmlm, teacher = partial(Setting, "cmlm_kd", length_beam=5), Setting("at")

CLAIMS = [
    Claim("One pass beats vanilla NAT", "+4.7", ours(), Setting("nat_kd")),
    Claim("One pass beats GLAT", "+0.8", ours(), Setting("glat_kd")),
    Claim("One pass beats GLAT+DSLP", "+0.6", ours(), Setting("glat_dslp_kd")),
    Claim("One pass beats one pass of CMLM", "+3.6", ours(), cmlm()),
    Claim(
        "It does so on raw data too",
        "+10.1 (WMT14)",
        Setting("layerglat"),
        Setting("cmlm", length_beam=5),
    ),
    Claim("Ten passes beat one", "+1.8", ours(10), ours()),
    Claim("Ten passes with m=3 beat ten of CMLM", "+0.7", ours(10, 3), cmlm(10)),
    Claim("Ten passes with m=3 are within 1 of the teacher", "-0.3", ours(10, 3), teacher, -1),
    # A collapse is a quarter of the published fall.
    Claim(
        "With λ1 = 0, one pass beats ten by more than 5",
        "+20.6",
        valid("ratio_0_kd"),
        valid("ratio_0_kd", 10),
        above=5,
    ),
    Claim(
        "Glancing from a random layer beats the last, in ten passes",
        "only plotted",
        valid("layerglat_kd", 10, layers=3),
        valid("last_layer_kd", 10, layers=3),
    ),
]

SPEED_CLAIMS = [
    SpeedClaim("One pass is ten times as fast as the teacher", "13.1×", ours(), above=10),
    SpeedClaim("Ten passes are still faster than the teacher", "2.0×", ours(10)),
]
