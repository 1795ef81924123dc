"""Train the starter voice from scratch on one CPU core. Run it again to resume."""

import argparse
from functools import partial
from pathlib import Path

import torch
from dataset import Example, batches, make_examples
from fit import fit
from safetensors.torch import save_file
from students import DecoderStudent, refiner_losses
from teacher import Teacher

from stretto.models.starter.refiner import Refiner

SEED = 0


def load_examples(saved: Path, wordnet: Path, count: int) -> list[Example]:
    if not saved.exists():
        examples = make_examples(Teacher(SEED), wordnet, count, SEED)
        torch.save([tuple(example) for example in examples], saved)
    return [Example(*fields) for fields in torch.load(saved, mmap=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="folder for the data, checkpoints and result")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument("--scripts", type=int, default=9000)
    parser.add_argument("--decoder-steps", type=int, default=2400)
    parser.add_argument("--refiner-steps", type=int, default=5000)
    args = parser.parse_args()
    if not (args.wordnet / "data.noun").exists():
        parser.error(f"No WordNet in {args.wordnet}: install wordnet-base, or pass --wordnet.")
    args.work.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    examples = load_examples(args.work / "data.pt", args.wordnet, args.scripts)

    torch.manual_seed(SEED)
    decoder, refiner = DecoderStudent(), Refiner()
    fit(
        decoder,
        decoder,
        batches(examples, 1800, args.decoder_steps, SEED),
        args.work / "decoder.pt",
    )
    fit(
        refiner,
        partial(refiner_losses, refiner),
        batches(examples, 2000, args.refiner_steps, SEED),
        args.work / "refiner.pt",
    )

    weights = {f"decoder.{name}": value for name, value in decoder.weights().items()}
    weights |= {f"refiner.{name}": value for name, value in refiner.state_dict().items()}
    result = args.work / "starter.safetensors"
    save_file({name: value.detach().half() for name, value in weights.items()}, result)
    print(f"Wrote {result}")


if __name__ == "__main__":
    main()
