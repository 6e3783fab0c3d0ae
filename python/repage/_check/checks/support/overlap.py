"""Ways to keep the current stream busy while another one uploads, which is when a freed block is at risk."""

from typing import Any

import torch

from repage import _simulator


class _Overlap:
    def __init__(self) -> None:
        self.uploading, self.attempts, self.overlapped = torch.cuda.Stream(), 0, 0

    def upload(self, *pinned: torch.Tensor) -> list[torch.Tensor]:
        """An ordinary prefetch, to be called after `hold`. The results may be used on the current stream."""
        computing, uploaded = torch.cuda.current_stream(), []
        for source in pinned:
            with torch.cuda.stream(self.uploading):
                uploaded.append(source.to("cuda", non_blocking=True))
            uploaded[-1].record_stream(computing)
            self.uploading.synchronize()  # so that the allocator finds other streams done at the next one
        self.attempts += 1
        self.overlapped += not computing.query()
        self.release()
        return uploaded

    def release(self) -> None:
        """Lets the current stream go on, unless it does so by itself."""

    def figures(self) -> dict[str, Any]:
        """How many uploads there were, and how many ended while the current stream was still busy."""
        return {"uploads": self.attempts, "overlapped": self.overlapped}


class SlowKernel(_Overlap):
    """For a GPU, where a race shows in the results."""

    CYCLES = 200_000_000  # about a tenth of a second

    def hold(self) -> None:
        torch.cuda._sleep(self.CYCLES)

    def reads(self, tensor: torch.Tensor) -> None:
        pass


class ParkedStream(_Overlap):
    """For the simulated device, where a race is a violation."""

    def __init__(self) -> None:
        super().__init__()
        _simulator.set_schedule("idle")  # so that other streams' blocks look free as early as they can

    def hold(self) -> None:
        _simulator.park(torch.cuda.current_stream().cuda_stream)

    def release(self) -> None:
        _simulator.unpark(torch.cuda.current_stream().cuda_stream)

    def reads(self, tensor: torch.Tensor) -> None:
        """The simulator does not know what PyTorch's kernels read, so a test kernel reads it as well."""
        _simulator.launch_read(torch.cuda.current_stream().cuda_stream, tensor.data_ptr(), tensor.nbytes)
