"""The workloads in eager PyTorch on CUDA. Like tapeflow, it takes an image from the host."""

from collections.abc import Callable

import torch

from benchmarks import workloads
from benchmarks.peers import with_torch
from benchmarks.workloads import Array

NAME = f"{with_torch.NAME} on CUDA"
torch.backends.cudnn.benchmark = True


def _on_card(net: torch.nn.Module) -> Callable:
    net.cuda()
    net.listed = list(net.weights)
    return lambda x: net(x.cuda()).cpu()


def mobilenet(threads: int) -> Callable[[], Array]:
    return with_torch.mobilenet(threads, _on_card)


def resnet18(threads: int) -> Callable[[], Array]:
    return with_torch.resnet18(threads, _on_card)


def product(threads: int, size: int = workloads.PRODUCT_SIZE) -> Callable[[], Array]:
    """This is cuBLAS in true float32, with no TF32."""
    torch.set_float32_matmul_precision("highest")
    a, b = (torch.from_numpy(x).cuda() for x in workloads.product(size))
    return lambda: (a @ b)[-1].cpu().numpy()
