"""Losses against their plain formulations, and the reveal rules."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from helpers import STEP, batch, gradients, network, reveal_even_ids, sentences
from plain import PlainObjective
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from nat_lightning.data.batch import Batch, is_content, pad_sentences
from nat_lightning.layers import readout
from nat_lightning.layers.cross_entropy import smoothed_cross_entropy
from nat_lightning.objectives.disco import DiscoObjective
from nat_lightning.objectives.losses import Step, update_loss
from nat_lightning.objectives.masked import MaskedObjective, peek_at
from nat_lightning.objectives.next_token import NextTokenObjective
from nat_lightning.objectives.reveal import Glance, Peek, RevealNothing, RevealUniform
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, MASK, PAD

LAYERGLAT = MaskedObjective(Glance(0.5, layer="random"), "all")


def loss_of(objective, net, data, seed=0):
    torch.manual_seed(seed)
    return update_loss(objective(net, data, STEP), data.content_tokens, len(data.target))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.shapes = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.names.append(operation.__name__.partition(".")[0])
        self.shapes.append(getattr(result, "shape", ()))
        return result


@pytest.mark.parametrize("rows", [0, 1, 23])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_chunked_loss_equals_stock_cross_entropy(rows, smoothing, monkeypatch):
    monkeypatch.setattr(readout, "_CPU_CHUNK", 5 * 40)
    torch.manual_seed(rows)
    states = torch.randn(rows, 8, dtype=torch.double, requires_grad=True)
    table = torch.randn(40, 8, dtype=torch.double, requires_grad=True)
    targets = torch.randint(40, (rows,))
    loss, best = smoothed_cross_entropy(states, table, targets, smoothing)
    logits = states @ table.T
    expected = F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(3 * each, (states, table)) for each in (loss, expected)))
    assert torch.equal(best, logits[:, FIRST_CONTENT_ID:].argmax(-1) + FIRST_CONTENT_ID)


def test_chunked_loss_in_bf16_is_close_to_fp32():
    torch.manual_seed(0)
    states, table = (torch.randn(n, 32).mul(0.7).requires_grad_() for n in (300, 500))
    targets = (states @ table.T).argmax(-1).where(torch.rand(300) < 0.7, 9)
    exact = F.cross_entropy(states @ table.T, targets, label_smoothing=0.1, reduction="sum")
    with torch.autocast("cpu", torch.bfloat16):
        loss, _ = smoothed_cross_entropy(states, table, targets, 0.1)
    assert loss.dtype == torch.float32
    assert_close(loss, exact, rtol=2e-3, atol=0)
    for ours, theirs in zip(
        *(torch.autograd.grad(x, (states, table)) for x in (loss, exact)), strict=True
    ):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("feedback", "reveal", "supervise"),
    [
        ("none", RevealNothing(), "last"),
        ("none", Glance(0.5), "last"),
        ("none", RevealUniform(), "last"),
        ("predictions", RevealNothing(), "all"),
        ("predictions", Glance(0.5), "all"),
        ("predictions", Glance(0.5), "last"),
        ("held", Glance(0.5, layer="random"), "all"),
    ],
)
def test_tuned_objective_equals_the_plain_one(feedback, reveal, supervise, fast):
    net, data = network(feedback=feedback, fast=fast), batch()
    tuned, plain = (
        loss_of(kind(reveal, supervise), net, data) for kind in (MaskedObjective, PlainObjective)
    )
    assert_close(tuned, plain)
    assert_close(gradients(net, tuned), gradients(net, plain))


def test_no_tensor_of_logits_is_larger_than_a_chunk(monkeypatch):
    monkeypatch.setattr(readout, "_CPU_CHUNK", 20 * 997)
    net, data = network(feedback="held", vocab=997), batch([9] * 12, [9] * 12)
    most_rows = []
    for objective in (LAYERGLAT, PlainObjective(LAYERGLAT.reveal)):
        with Operations() as seen:
            loss_of(objective, net, data).backward()
        most_rows.append(max(shape.numel() // 997 for shape in seen.shapes if 997 in shape))
    assert most_rows == [20, 12 * 11]


@pytest.mark.parametrize(
    ("family", "feedback", "objective", "reads"),
    [
        ("parallel", "held", LAYERGLAT, 1),
        ("parallel", "predictions", MaskedObjective(Glance(0.5), "all", mixed_ratio=0.3), 1),
        ("disco", "none", DiscoObjective(), 0),
        ("autoregressive", "none", NextTokenObjective(), 0),
    ],
)
def test_a_micro_batch_synchronises_at_most_once(family, feedback, objective, reads, monkeypatch):
    """On the meta device, any value that the host needs from the device raises an error."""
    calls, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(
        torch.Tensor, "tolist", lambda t: (calls.append(t) or [9, 12]) if t.is_meta else tolist(t)
    )
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    net = network(family, feedback, dropout=0.1).to("meta").train()
    loss_of(objective, net, batch().to(torch.device("meta"))).backward()
    assert len(calls) == reads


def test_every_weight_gets_a_gradient_under_autocast_after_a_glance():
    net = network(feedback="held", dropout=0.1).train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_of(MaskedObjective(Glance(0.5), "all"), net, batch())
    assert gradients(net, loss).keys() == dict(net.named_parameters()).keys()


@pytest.mark.parametrize(
    ("family", "feedback", "objective"),
    [
        ("parallel", "held", MaskedObjective(reveal_even_ids, "all")),
        ("autoregressive", "none", NextTokenObjective()),
    ],
)
def test_accumulated_micro_batches_equal_one_large_batch(family, feedback, objective):
    net, sources, targets = (
        network(family, feedback),
        sentences([5, 2, 7, 4]),
        sentences([6, 3, 9, 1], 1),
    )
    whole = Batch.of(sources, targets)
    pieces = [Batch.of(sources[part], targets[part]) for part in (slice(3), slice(3, 4))]
    summed = sum(update_loss(objective(net, p, STEP), whole.content_tokens, 4) for p in pieces)
    assert_close(gradients(net, summed), gradients(net, loss_of(objective, net, whole)))


def decoder_inputs(net, monkeypatch):
    seen, decode = [], net.decode

    def spy(memory, tokens, *rest, **named):
        seen.append((tokens, decode(memory, tokens, *rest, **named)))
        return seen[-1][1]

    monkeypatch.setattr(net, "decode", spy)
    return seen


def test_vanilla_nat_is_told_only_the_targets_length(monkeypatch):
    net, data = network(), batch()
    seen = decoder_inputs(net, monkeypatch)
    MaskedObjective(RevealNothing())(net, data, STEP)
    assert torch.equal(seen[0][0], data.target.masked_fill(is_content(data.target), MASK))


def test_only_masked_positions_get_a_loss_gradient(monkeypatch):
    net, data = network(), batch()
    seen = decoder_inputs(net, monkeypatch)
    loss = MaskedObjective(reveal_even_ids)(net, data, STEP)["token_loss"].total
    ((tokens, states),) = seen
    assert is_content(tokens).any()
    assert torch.equal(torch.autograd.grad(loss, states)[0].any(-1), tokens == MASK)


def test_glancing_at_zero_is_vanilla_nat():
    net, data = network(), batch()
    vanilla = loss_of(MaskedObjective(RevealNothing()), net, data)
    assert loss_of(MaskedObjective(Glance(0)), net, data) == vanilla
    assert loss_of(MaskedObjective(Glance(0.5)), net, data) != vanilla


@pytest.mark.parametrize(
    ("wrong", "progress", "share"), [(0, 0, 0), (10, 0, 0.5), (4, 0, 0.2), (10, 50, 0.4)]
)
def test_glancing_reveals_lambda1_times_the_wrong_share(wrong, progress, share):
    torch.manual_seed(0)
    target = pad_sentences(sentences([10] * 2000 + [30]))
    guess = target.clone()
    guess[:, 1 : wrong + 1] = PAD
    revealed = Glance(0.5, 0.3)(target, Peek(lambda depth: guess, 3), Step(progress, 100, 0))
    assert not (revealed & ~is_content(target)).any()
    # Right and wrong positions are revealed alike.
    assert revealed[:2000, 1:11].float().mean(0).tolist() == pytest.approx(
        [share] * 10, abs=0.04 * (share > 0)
    )


def test_the_glance_layer_is_random_but_shared_by_an_update():
    target, depths = batch().target, []
    peek = Peek(lambda depth: depths.append(depth) or target, 3)
    for seed in range(40):
        for _ in range(2):
            Glance(0.5, layer="random")(target, peek, Step(0, 1, seed))
    assert set(depths) == {1, 2, 3}
    assert depths[::2] == depths[1::2]
    depths.clear()
    for seed in range(10):
        Glance(0.5, layer="last")(target, peek, Step(0, 1, seed))
    assert set(depths) == {3}


def test_a_glance_stops_at_its_layer_and_has_no_dropout_or_gradient():
    net, data, calls = network(feedback="held", dropout=0.5).train(), batch(), []
    for index, layer in enumerate(net.layers):
        layer.register_forward_hook(
            lambda m, _, out, k=index: calls.append((k, m.training, out.requires_grad))
        )
    peek_at(net, net.encode(data.source), data)(2)
    assert calls == [(0, False, False), (1, False, False)]
    assert net.training


def test_cmlm_masks_from_one_token_to_all_of_them_equally_often():
    torch.manual_seed(0)
    target = pad_sentences(sentences([4] * 4000 + [9]))
    masked = (is_content(target) & ~RevealUniform()(target, None, STEP))[:4000]
    assert (masked.sum(1).bincount() / 4000).tolist() == pytest.approx([0, *[0.25] * 4], abs=0.03)
    assert masked.any(1).all()


def test_mixed_training_feeds_gold_to_every_layer_and_does_not_score_it(monkeypatch):
    net, data = network(feedback="predictions"), batch([6] * 30, [10] * 30)
    seen, fed = decoder_inputs(net, monkeypatch), []
    for fusion in net.fusions.values():
        fusion.register_forward_pre_hook(lambda _, arguments: fed.append(arguments[1]))
    term = MaskedObjective(RevealNothing(), "all", mixed_ratio=0.3)(net, data, STEP)["token_loss"]
    ((tokens, states),) = seen
    mixed = is_content(data.target) & ~torch.autograd.grad(term.total, states)[0].any(-1)
    assert not is_content(tokens).any()
    assert 60 < mixed.sum() == 300 - term.count < 120
    assert [torch.equal(each[mixed], data.target[mixed]) for each in fed] == [True] * 2


def test_teacher_forcing_scores_every_token_and_eos():
    net, data = network("autoregressive"), batch()
    logits = net.decode(net.encode(data.source), data.target[:, :-1]) @ net.output_weight.T
    expected = F.cross_entropy(logits.mT, data.target[:, 1:], ignore_index=PAD, label_smoothing=0.1)
    term = NextTokenObjective()(net, data, STEP)["token_loss"]
    assert_close(term.total / term.count, expected)
