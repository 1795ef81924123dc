"""What the decoder and the refiner are asked to learn."""

import torch
from dataset import Example
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stretto.models.layers.positions import sinusoids
from stretto.models.layers.t2s import T2S
from stretto.models.starter import tokens
from stretto.models.starter.refiner import GAP, Refiner
from stretto.models.starter.tokens import DECODER, END, LONGEST_PHONE, PLACES

GUIDED_PLACES = (0, 1, 2)  # the first layer's heads are pulled this far ahead of the spoken phone


class DecoderStudent(nn.Module):
    """A T2S network whose token tables are sums of a row for the place and one for the count.

    Late places are rare, and this way each is learnt from all of its tokens at once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.t2s = T2S(DECODER)
        width = DECODER.width
        nn.init.normal_(self.t2s.phones.weight, std=0.5)
        self.place_in = nn.Parameter(sinusoids(PLACES, width))
        self.count_in = nn.Parameter(0.5 * torch.randn(LONGEST_PHONE, width))
        self.place_out = nn.Parameter(0.1 * sinusoids(PLACES, width))
        self.count_out = nn.Parameter(torch.zeros(LONGEST_PHONE, width))
        self.end_out = nn.Parameter(torch.zeros(1, width))
        self.t2s.token_alpha.data.fill_(0.1)

    def weights(self) -> dict[str, Tensor]:
        """The plain T2S network that this stands for."""
        inputs = (self.place_in[:, None] + self.count_in).flatten(0, 1)
        outputs = (self.place_out[:, None] + self.count_out).flatten(0, 1)
        return self.t2s.state_dict() | {
            "tokens.weight": F.pad(inputs, (0, 0, 0, 1)),
            "head.weight": torch.cat([outputs, self.end_out]),
        }

    def forward(self, batch: list[Example]) -> dict[str, Tensor]:
        t2s = self.t2s
        scripts = pad_sequence([e.script for e in batch], batch_first=True, padding_value=-1)
        spoken = pad_sequence([e.tokens for e in batch], batch_first=True, padding_value=-1)
        real, prefix = spoken >= 0, scripts.shape[1]
        sizes = (scripts >= 0).sum(1)
        places, counts = spoken.clamp(min=0) // LONGEST_PHONE, spoken % LONGEST_PHONE
        x = F.embedding(places, self.place_in) + F.embedding(counts, self.count_in)
        x = x + t2s.token_alpha * t2s.waves[: spoken.shape[1]]
        x = torch.cat([t2s.embed_phones(scripts.clamp(min=0)), x], dim=1)

        index = torch.arange(x.shape[1])
        visible = (index < prefix) | (index <= index[:, None])
        visible = visible & torch.cat([scripts >= 0, real], dim=1)[:, None, None]
        mask = torch.where(visible, 0.0, -torch.inf)
        guide = torch.zeros(())
        for block in t2s.blocks:
            q, k, v = block.qkv(x).unflatten(-1, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
            for head, ahead in enumerate(GUIDED_PLACES if block.index == 0 else ()):
                scores = q[:, head, prefix:] @ k[:, head, :prefix].mT / q.shape[-1] ** 0.5
                wanted = torch.minimum(places + ahead, sizes[:, None] - 1)
                scores = scores + mask[:, 0, :1, :prefix]
                guide = guide + F.cross_entropy(scores[real], wanted[real])
            heard = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
            x = block.norm1(x + block.out(heard))
            x = block.norm2(x + block.down(F.relu(block.up(x))))

        hidden = torch.cat([x[torch.arange(len(batch)), sizes - 1], x[:, prefix:][real]])
        following = [F.pad(e.tokens[1:], (0, 1), value=END) for e in batch]
        return {
            "tokens": self.surprise(hidden, torch.cat([spoken[:, 0], *following])),
            "guide": 0.1 * guide,
        }

    def surprise(self, hidden: Tensor, wanted: Tensor) -> Tensor:
        """The cross-entropy over all tokens, without building their logits."""
        place, count = hidden @ self.place_out.T, hidden @ self.count_out.T
        end = hidden @ self.end_out[0]
        token = wanted.clamp(max=END - 1)[:, None]
        logit = place.gather(1, token // LONGEST_PHONE) + count.gather(1, token % LONGEST_PHONE)
        total = torch.logaddexp(place.logsumexp(1) + count.logsumexp(1), end)
        return (total - torch.where(wanted == END, end, logit[:, 0])).mean()


def refiner_losses(refiner: Refiner, batch: list[Example]) -> dict[str, Tensor]:
    """The distance from the teacher's prior, with the mean's counted in standard deviations."""
    packed = torch.cat([F.pad(e.script, (0, GAP), value=-1) for e in batch])
    read = refiner.read(packed.clamp(min=0), packed >= 0)
    timings, offset = [], 0
    for example in batch:
        places, before, after = map(torch.from_numpy, tokens.decode(example.tokens.numpy()))
        timings.append(torch.stack([places + offset, before, after]))
        offset += len(example.script) + GAP
    places, before, after = torch.cat(timings, dim=1)
    mean, log_std = refiner(F.embedding(places, read), before, after).chunk(2, dim=1)
    wanted = torch.cat([e.priors[e.symbols] for e in batch]).float()
    wanted_mean, wanted_log_std = wanted.chunk(2, dim=1)
    return {
        "mean": ((mean - wanted_mean) * (-wanted_log_std).exp()).square().mean(),
        "log std": F.mse_loss(log_std, wanted_log_std),
    }
