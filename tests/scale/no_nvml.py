"""Preloaded first, this makes NVML fail in a fork server, and notes what each count could see."""

import os

import torch

visible_at_counts = set()
_device_count = torch.cuda.device_count


def _noted_count():
    visible_at_counts.add(os.environ["CUDA_VISIBLE_DEVICES"])
    return _device_count()


torch.cuda.device_count = _noted_count
torch.cuda._raw_device_count_nvml = lambda: -1
