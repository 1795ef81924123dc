"""What the card that Triton is compiling for can do."""

import torch
import triton

OLDEST_TENSOR_CORES = 80  # on older cards Triton multiplies in the ordinary cores


def uses_tensor_cores(dtype: torch.dtype) -> bool:
    """Without them a product's tiles are held in registers, so only small ones do not spill."""
    if dtype == torch.float32:
        return False
    if triton.knobs.runtime.interpret:
        return True
    return triton.runtime.driver.active.get_current_target().arch >= OLDEST_TENSOR_CORES
