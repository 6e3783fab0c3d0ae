"""Stands for the reader's own script, in the manual's shell examples. It takes any arguments."""

import torch

model = torch.nn.Linear(1024, 1024, device="cuda")
for rows in (256, 4096, 1024):
    model(torch.ones(rows, 1024, device="cuda")).sum().backward()
