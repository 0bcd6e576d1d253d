"""Runs the code's GPU branches on the CPU, and counts what they would ask of a GPU."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch
from weakref import WeakSet

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from nat_lightning.config.composition import compose_config
from nat_lightning.config.training import instantiate
from nat_lightning.models.families import build_network
from nat_lightning.training.initialisation import describe_model

# CUDA's autocast runs these in fp32, and the CPU's leaves them in half precision.
_IN_FP32 = {
    *("exp", "expm1", "log", "log2", "log10", "log1p", "pow", "__pow__", "reciprocal", "rsqrt"),
    *("softmax", "log_softmax", "logsumexp", "softplus", "layer_norm", "norm", "sum", "cumsum"),
    *("prod", "cumprod", "cross_entropy", "nll_loss"),
}
# How often an operator makes the host wait. CTC's are the blocking copies in ATen's LossCTC.cu.
_SYNCS = {
    **dict.fromkeys(("item", "_local_scalar_dense", "is_nonzero", "equal"), 1),
    **dict.fromkeys(("nonzero", "masked_select", "_unique2"), 1),
    **dict.fromkeys(("_ctc_loss", "_ctc_loss_backward"), 3),
}


def preset(*overrides, vocab_size):
    """Build an untrained network, its objective and its decoding, as `nat-train` would."""
    config = compose_config("train", overrides)
    architecture, card = describe_model(config, config["data"]["max_length"])
    torch.manual_seed(0)
    network = build_network(replace(architecture, vocab_size=vocab_size))
    network.initialise()
    return network, instantiate(config["model"]["objective"], "model.objective"), card.decoding


@contextmanager
def cuda_branches():
    """Make every tensor deny that it is on the CPU, and apply CUDA's rules of types and devices."""
    with patch.object(Tensor, "is_cpu", False), _CudaRules(), _SecondDevice():
        yield


class _SecondDevice(TorchFunctionMode):
    """Takes a tensor that is made without `device=` to be on the host, and refuses to mix it in."""

    def __init__(self):
        super().__init__()
        self._on_host = WeakIdKeyDictionary()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        if name in ("__getitem__", "__setitem__") and args[0] not in self._on_host:
            tensors = args[:1]  # CUDA takes indices from the host
        places = {each in self._on_host for each in tensors if each.dim()}  # and scalars too
        if len(places) > 1:
            raise RuntimeError(f"{name} mixes a tensor on the host with one on the device.")
        result = function(*args, **kwargs)
        is_placed = any(isinstance(each, torch.device) for each in leaves)
        if not is_placed and all(each in self._on_host for each in tensors):
            self._on_host.update((x, True) for x in tree_leaves(result) if isinstance(x, Tensor))
        elif is_placed and isinstance(result, Tensor) and result in self._on_host:
            return result.clone()  # `to` has given back the host's tensor itself
        return result


class _CudaRules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if function is F.dropout:  # one fused kernel
            return torch.native_dropout(args[0], kwargs["p"], kwargs["training"])[0]
        if name == "index_copy":  # only the CPU's autocast brings its arguments to one type
            with torch.autocast("cpu", enabled=False):
                return function(*args, **kwargs)
        if name in _IN_FP32 and torch.is_autocast_enabled("cpu"):
            is_half = args[0].dtype in (torch.bfloat16, torch.float16)
            args = (args[0].float() if is_half else args[0], *args[1:])
        return function(*args, **kwargs)


class Counts(TorchDispatchMode):
    """Counts launches (operators other than views and allocations) and host synchronisations.

    A tensor that is made from Python numbers or by a generator stands for one on the host, and so
    does one that is computed from those alone. Work on them is not counted.
    """

    def __init__(self):
        super().__init__()
        self.launches = self.syncs = 0
        self._on_host = WeakSet()

    def __enter__(self):
        tolist = Tensor.tolist

        def counted_tolist(tensor):
            self.syncs += tensor.untyped_storage() not in self._on_host
            with torch._C.DisableTorchFunction():  # or a function mode would call this again
                return tolist(tensor)

        self._tolist = patch.object(Tensor, "tolist", counted_tolist)
        self._tolist.start()
        return super().__enter__()

    def __exit__(self, *exception):
        self._tolist.stop()
        return super().__exit__(*exception)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.__name__.partition(".")[0], kwargs or {}
        result = operator(*args, **kwargs)
        read, written = _storages((args, kwargs)), _storages(result)
        starts_on_host = name == "lift_fresh" or kwargs.get("generator") is not None
        if starts_on_host or (read and all(each in self._on_host for each in read)):
            self._on_host.update(written)
            return result
        self.syncs += _SYNCS.get(name, 0)
        if name in ("index", "index_put", "index_put_"):  # a mask's size has to be read
            self.syncs += any(each is not None and each.dtype == torch.bool for each in args[1])
        computes = operator._schema.is_mutable or bool(written - read)
        self.launches += computes and "empty" not in name
        return result


def _storages(values):
    return {each.untyped_storage() for each in tree_leaves(values) if isinstance(each, Tensor)}
