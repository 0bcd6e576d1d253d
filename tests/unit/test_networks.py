"""Each network's defining mechanism."""

import pytest
import torch
from helpers import VOCAB, batch, network, sentences
from torch.testing import assert_close

from nat_lightning.data.batch import is_content, pad_sentences
from nat_lightning.layers.attention import KeysValues, _attend
from nat_lightning.layers.blocks import History
from nat_lightning.layers.dropout import Dropout
from nat_lightning.layers.length import class_to_length, length_to_class
from nat_lightning.layers.readout import best_content
from nat_lightning.objectives.disco import random_visibility
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, MASK

both_recipes = pytest.mark.parametrize("fast", [True, False], ids=["fast", "paper"])


def partly_masked(target):
    return target.masked_fill(is_content(target) & (torch.arange(target.size(1)) % 2 == 1), MASK)


def with_other_content(tokens, where):
    return torch.where(where & is_content(tokens), 5 + (tokens - 4) % (VOCAB - 5), tokens)


def inputs_to(module):
    seen = []
    module.register_forward_pre_hook(lambda _, arguments: seen.append(arguments))
    return seen


@both_recipes
def test_layerglat_shows_revealed_tokens_only_through_fusion(fast):
    net, data = network(feedback="held", fast=fast), batch()
    seen, memory, tokens = (
        inputs_to(net.fusions["0"]),
        net.encode(data.source),
        partly_masked(data.target),
    )
    outputs = [net.decode(memory, each) for each in (tokens, with_other_content(tokens, True))]
    assert torch.equal(seen[0][0], seen[1][0])
    assert not torch.allclose(*outputs)


@pytest.mark.parametrize("feedback", ["held", "predictions"])
def test_layers_are_fed_predictions_and_only_layerglat_holds_visible_tokens(feedback):
    net, data = network(feedback=feedback), batch()
    memory, tokens = net.encode(data.source), partly_masked(data.target)
    fed = {layer: inputs_to(net.fusions[str(layer)]) for layer in (1, 2)}
    states = list(net.layer_states(memory, tokens))
    for layer, seen in fed.items():
        logits = net.norm(states[layer - 1]) @ net.output_weight.T
        predicted = logits[..., FIRST_CONTENT_ID:].argmax(-1) + FIRST_CONTENT_ID
        replaced = tokens == MASK if feedback == "held" else is_content(data.target)
        assert (predicted != tokens)[is_content(tokens)].any()
        assert torch.equal(seen[0][1], torch.where(replaced, predicted, tokens))


@both_recipes
@pytest.mark.parametrize("feedback", ["held", "predictions", "none"])
def test_an_exit_equals_that_layer_of_the_full_pass_and_runs_nothing_above(feedback, fast):
    net, data = network(feedback=feedback, fast=fast), batch()
    tokens = partly_masked(data.target)
    full = [net.norm(states) for states in net.layer_states(net.encode(data.source), tokens)]
    top = [inputs_to(module) for module in net.layers[2].modules()]
    for depth in (1, 2):
        assert torch.equal(
            net.decode(net.encode(data.source, depth), tokens, depth), full[depth - 1]
        )
    assert not any(top)


def test_dslp_with_fusion_identity_and_zero_is_a_plain_decoder():
    dslp, plain, data = network(feedback="predictions"), network(), batch()
    plain.load_state_dict(dslp.state_dict(), strict=False)
    tokens = partly_masked(data.target)
    expected = plain.decode(plain.encode(data.source), tokens)
    assert not torch.allclose(dslp.decode(dslp.encode(data.source), tokens), expected)
    assert [fusion.linear.bias for fusion in dslp.fusions.values()] == [None, None]
    for fusion in dslp.fusions.values():
        fusion.linear.weight.data = torch.eye(16, 32)
    assert_close(dslp.decode(dslp.encode(data.source), tokens), expected)


@both_recipes
@pytest.mark.parametrize("depth", [1, 3])
def test_disco_output_depends_on_exactly_the_tokens_that_it_sees(depth, fast):
    net = network("disco", fast=fast)
    target, memory = pad_sentences(sentences([7])), net.encode(pad_sentences(sentences([5], 1)))
    sees = random_visibility(is_content(target))
    before = net.decode(memory, target, sees, depth)
    for position in range(1, 8):
        changed = with_other_content(target, torch.arange(9) == position)
        moved = (net.decode(memory, changed, sees, depth) - before).abs().amax(-1) > 1e-6
        assert not moved[0, position]
        assert torch.equal(moved, sees[:, :, position])


def test_disco_rows_see_from_none_to_all_of_the_other_tokens():
    torch.manual_seed(0)
    content = is_content(pad_sentences(sentences([4] * 200 + [6])))
    sees = random_visibility(content)
    assert not (sees & ~content[:, None]).any()
    assert set(sees[:200].sum(-1)[content[:200]].tolist()) == {0, 1, 2, 3}


@both_recipes
def test_cached_steps_equal_teacher_forcing_which_ignores_the_future(fast):
    net, data = network("autoregressive", fast=fast), batch(target_lengths=(6, 6, 6, 6))
    memory, histories = net.encode(data.source), [History() for _ in range(3)]
    forced = net.decode(memory, data.target)
    stepped = [net.step(memory, column, histories) for column in data.target.T]
    assert_close(torch.stack(stepped, 1), forced)
    changed = net.decode(memory, with_other_content(data.target, torch.arange(8) >= 4))
    assert torch.equal(changed[:, :4], forced[:, :4])
    assert not torch.allclose(changed[:, 4], forced[:, 4])


def test_length_offsets_round_trip_and_clamp():
    source, target = torch.cartesian_prod(torch.arange(3, 120), torch.arange(3, 120)).T
    assert torch.equal(class_to_length(length_to_class(target, source), source), target)
    assert length_to_class(torch.tensor([3, 500]), torch.tensor([500, 3])).tolist() == [0, 255]


def test_cpu_attention_equals_torchs():
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 4, 2, 5, 8)
    visible = (torch.rand(4, 1, 5, 5) < 0.6) | torch.eye(5, dtype=torch.bool)
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, visible)
    assert_close(_attend(queries, KeysValues(keys, values), visible), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shift", [0, -20])
def test_fast_argmax_equals_torchs_also_for_negative_rows(dtype, shift):
    logits = (torch.randn(200, 333, generator=torch.Generator().manual_seed(0)) + shift).to(dtype)
    logits[::2, :FIRST_CONTENT_ID] = 50
    expected = logits[:, FIRST_CONTENT_ID:].argmax(-1) + FIRST_CONTENT_ID
    assert torch.equal(best_content(logits), expected)


def test_dropout_has_its_rate_keeps_the_mean_and_differs_between_calls():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.3), torch.ones(400, 250)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.09, abs=0.01)
    assert dropout.eval()(ones) is ones
