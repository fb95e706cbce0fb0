"""PyTorch's workloads under `torch.compile`, whose builds are kept between runs."""

import os
from functools import partial

import torch

from benchmarks import files
from benchmarks.peers import with_torch

NAME = with_torch.NAME.replace("PyTorch", "torch.compile")
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(files.CACHE / "inductor")


def _compiled(function: object, **options: bool) -> object:
    # Workloads share functions, which must not count as recompiling one.
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False, options=options)


def _frozen(module: torch.nn.Module) -> object:
    """Freezing makes constants of the weights, so that they are packed once and ops fuse."""
    # Dynamo reads this setting too, before the options of one compilation apply.
    torch._inductor.config.freezing = True
    return _compiled(module, cpp_wrapper=True)


def _unfrozen(function: object) -> object:
    torch._inductor.config.freezing = False
    return _compiled(function)


mobilenet = partial(with_torch.mobilenet, compile=_frozen)
resnet18 = partial(with_torch.resnet18, compile=_frozen)
encoder = partial(with_torch.encoder, compile=_frozen)
adam_step = partial(with_torch.adam_step, compile=_unfrozen)
wide_adam_step = partial(with_torch.wide_adam_step, compile=_unfrozen)
cnn_step = partial(with_torch.cnn_step, compile=_unfrozen)
transformer_step = partial(with_torch.transformer_step, compile=_unfrozen)
example_gradients = partial(with_torch.example_gradients, compile=_unfrozen)
tile_gradient = partial(with_torch.tile_gradient, compile=_unfrozen)
