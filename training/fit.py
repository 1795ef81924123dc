"""The training loop: Muon for the matrices, AdamW for the rest, and checkpoints to resume from."""

from collections.abc import Callable
from pathlib import Path

import torch
from dataset import Example
from torch import Tensor, nn

Losses = Callable[[list[Example]], dict[str, Tensor]]
CHECKPOINT_STEPS = 200


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised. Torch's own works in bfloat16, which most CPUs only emulate."""

    def __init__(self, matrices: list[nn.Parameter], lr: float) -> None:
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        [group] = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
            tall = len(matrix) > matrix.shape[1]
            x = (update.T if tall else update) / (update.norm() + 1e-7)
            for _ in range(5):  # Newton-Schulz
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            scale = max(1, len(matrix) / matrix.shape[1]) ** 0.5
            matrix.mul_(1 - 0.03 * group["lr"]).sub_(x.T if tall else x, alpha=scale * group["lr"])


def fit(network: nn.Module, losses: Losses, batches: list[list[Example]], saved: Path) -> None:
    """Train on each batch in turn, from where the checkpoint `saved` left off."""
    inner = {
        name: value
        for name, value in network.named_parameters()
        if name.endswith(("qkv.weight", "out.weight", "up.weight", "down.weight"))
    }
    others = [value for name, value in network.named_parameters() if name not in inner]
    optimizers = [Muon([*inner.values()], 0.012), torch.optim.AdamW(others, 0.004, (0.9, 0.98))]
    peaks = [optimizer.defaults["lr"] for optimizer in optimizers]
    parts, done = [network, *optimizers], 0
    if saved.exists():
        done, states = torch.load(saved)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    totals: dict[str, float] = {}
    for step, batch in enumerate(batches[done:], done + 1):
        terms = losses(batch)
        network.zero_grad()
        sum(terms.values()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimizer, peak in zip(optimizers, peaks, strict=True):
            optimizer.param_groups[0]["lr"] = peak * min(
                step / 50, 1, 1.5 * (1 - step / len(batches))
            )
            optimizer.step()
        totals = {name: totals.get(name, 0) + term.item() for name, term in terms.items()}
        if step % CHECKPOINT_STEPS == 0:
            means = ", ".join(f"{name} {v / CHECKPOINT_STEPS:.4f}" for name, v in totals.items())
            print(f"{saved.stem} {step}/{len(batches)}: {means}", flush=True)
            totals = {}
            torch.save((step, [part.state_dict() for part in parts]), saved.with_suffix(".part"))
            saved.with_suffix(".part").replace(saved)
