"""Where a model runs fastest, and in which precision."""

import torch


def best_device() -> torch.device:
    """The accelerator if there is one, else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def fastest_dtype(device: torch.device | str) -> torch.dtype:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    kind = torch.device(device).type
    if kind == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    elif kind == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = True
    if native:
        return torch.bfloat16
    return torch.float32 if kind == "cpu" else torch.float16
