"""Learning-rate schedules and the optimiser."""

import torch
from helpers import config, network

from nat_lightning.config.schema import section
from nat_lightning.training.optimiser import MuonAdamW
from nat_lightning.training.schedule import Schedule
from nat_lightning.training.settings import OptimiserSettings, TrainerSettings


def test_schedules():
    paper, fast = (
        section(OptimiserSettings, config(f"recipe={r}"), "optim") for r in ("paper", "fast")
    )
    assert [paper.rate_factor(step, 10) for step in (5_000, 10_000, 40_000)] == [0.5, 1, 0.5]
    assert [fast.rate_factor(step, 1000) for step in (50, 200, 651, 1000)] == [0.5, 1, 0.5, 1 / 700]


def test_the_rate_is_zero_past_the_last_update():
    fast = OptimiserSettings()
    assert [fast.rate_factor(step, 1000) for step in (1001, 1002, 5000)] == [0, 0, 0]


def test_the_optimiser_equals_torchs_muon_and_adamw():
    ours, theirs, start = (network(feedback="held") for _ in range(3))
    settings = section(OptimiserSettings, config(), "optim")
    combined = MuonAdamW(ours, settings, half=True)
    combined.set_rate_factor(1)
    twin = dict(zip(ours.parameters(), theirs.parameters(), strict=True))
    rest, matrices = ([twin[p] for p in group["params"]] for group in combined.param_groups)
    adamw = torch.optim.AdamW(rest, settings.lr, settings.betas, weight_decay=settings.weight_decay)
    muon = torch.optim.Muon(
        matrices, settings.muon_lr, settings.muon_weight_decay, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(3):
        for mine, other in twin.items():
            other.grad = torch.randn_like(mine)
            mine.grad = other.grad.clone()
        for optimiser in (combined, adamw, muon):
            optimiser.step()
    for (mine, other), initial in zip(twin.items(), start.parameters(), strict=True):
        assert (mine - other).norm() < 0.05 * (other - initial).norm()


def test_diagnostics_run_at_the_first_validation_after_they_are_due():
    settings = TrainerSettings(max_steps=95, validate_every=10, diagnose_every=25)
    steps = range(1, 96)
    assert list(filter(Schedule(settings, 95).diagnoses_at, steps)) == [30, 50, 80, 95]
    each = Schedule(TrainerSettings(max_steps=95, validate_every=40), 95)
    assert list(filter(each.diagnoses_at, steps)) == [40, 80, 95]
