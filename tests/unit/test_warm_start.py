"""Starting a network from another's weights, and the fusion that weight decay cannot shrink."""

from dataclasses import replace

import pytest
import torch
from helpers import batch, network
from torch.testing import assert_close

from nat_lightning.models.families import build_network
from nat_lightning.training.initialisation import copy_weights, fitted_to


def resized(net, layers, **changes):
    stacks = {"decoder_heads": (2,) * layers, "cross_heads": (2,) * layers}
    return build_network(replace(net.architecture, **stacks, **changes))


@pytest.mark.parametrize("layers", [2, 4])
@pytest.mark.parametrize(
    ("family", "feedback"), [("parallel", "held"), ("dag", "none"), ("disco", "none")]
)
def test_a_warm_start_copies_exactly_the_tensors_that_it_names(family, feedback, layers):
    teacher = network("autoregressive")
    torch.nn.utils.vector_to_parameters(
        torch.randn(sum(p.numel() for p in teacher.parameters())), teacher.parameters()
    )
    student = resized(network(family, feedback, seed=1), layers, max_positions=1024)
    before = {name: each.clone() for name, each in student.state_dict().items()}
    report, theirs, after = (
        copy_weights(teacher, student),
        teacher.state_dict(),
        student.state_dict(),
    )
    assert sorted(report.copied + report.new) == sorted(after)
    assert sorted(report.copied + report.unused) == sorted(theirs)
    assert all(after[name][:512].equal(theirs[name]) for name in report.copied)
    assert all(after[name].equal(before[name]) for name in report.new)
    assert {name.split(".")[1] for name in report.unused} == ({"2"} if layers == 2 else set())


def test_the_report_names_whole_modules():
    report = copy_weights(network("autoregressive"), resized(network(feedback="held"), 2))
    assert str(report) == (
        "Copied from init_from: embedding, encoder, positions, layers, norm. "
        "New: length_head, fusions. Not used: layers.2."
    )


def test_pruned_layers_keep_their_heads_and_new_ones_get_all():
    parent = replace(network("autoregressive").architecture, decoder_heads=(1, 2, 1))
    assert fitted_to(parent, resized(network(), 4).architecture).decoder_heads == (1, 2, 1, 2)


@pytest.mark.parametrize("shape", [{"feedback": "held"}, {"corrects": True}])
def test_a_residual_fusion_starts_as_the_plain_one_and_decays_to_a_sum(shape):
    pairs, outputs = batch(), []
    for is_residual in (False, True):
        net = build_network(replace(network(**shape).architecture, residual_fusion=is_residual))
        torch.manual_seed(0)
        net.initialise()
        outputs.append(net.decode(net.encode(pairs.source), pairs.target))
    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    for name, weight in net.named_parameters():
        weight.data *= "fusion" not in name
    assert (
        torch.cosine_similarity(
            net.decode(net.encode(pairs.source), pairs.target), outputs[0], -1
        ).mean()
        > 0.9
    )
