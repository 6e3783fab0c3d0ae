"""ResNet-50, the one program that uses cuDNN."""

from random import Random

import torch
from torch import Tensor, nn
from torch.nn import functional

from repage_bench.programs import Steps
from repage_bench.programs.common import CUDA, bfloat16

BATCH, CLASSES = 192, 1000
STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))  # width, blocks, and the first block's stride


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            _convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            _convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity() if inputs == 4 * width else _convolution(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def _resnet50() -> nn.Module:
    inputs = STAGES[0][0]
    layers = [_convolution(3, inputs, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)]
    for width, blocks, stride in STAGES:
        layers += [_Bottleneck(inputs, width, stride)]
        inputs = 4 * width
        layers += [_Bottleneck(inputs, width, 1) for _ in range(blocks - 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, CLASSES))


def resnet(random: Random) -> Steps:
    """Train on four sizes of image."""
    torch.backends.cudnn.enabled = True
    model = _resnet50().to(CUDA, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    while True:
        side = random.choice([160, 224, 256, 320])
        x = torch.randn(BATCH, 3, side, side, device=CUDA).to(memory_format=torch.channels_last)
        with bfloat16():
            loss = functional.cross_entropy(model(x), torch.randint(CLASSES, (BATCH,), device=CUDA))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()
