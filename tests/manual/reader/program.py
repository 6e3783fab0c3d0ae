"""Stands for the reader's own program. A Python example that imports nothing is run after this."""

import torch

import repage

repage.install()
model, teacher, student = (torch.nn.Linear(1024, 1024, device="cuda") for _ in range(3))


def train(model=model):
    for rows in 20 * [256, 4096, 1024]:
        model(torch.ones(rows, 1024, device="cuda")).sum().backward()


def find_batch_size():
    return 256
