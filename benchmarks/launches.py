"""The launches and memory traffic of SoVITS v2's flow and generator, and of NanoCodec's decoder.

They are counted, not timed: in 16 bits on the meta device, with 64 chunks in the largest bucket.
A convolution is one launch, as it is in Triton. Run it with PYTHONPATH=tests.
"""

import torch
from support.standins import noise_sovits
from support.standins_gepard import noise_gepard
from support.traffic import count

from stretto.models.program import MOST_ITEMS


def report(name, stage, network, sample_rate):
    print(f"{name}, {MOST_ITEMS} chunks of {stage.buckets[-1] // MOST_ITEMS} frames")
    costs = count(stage, network, sample_rate)
    for part, (launches, megabytes) in zip(("the network", "its whole stage"), costs, strict=True):
        print(f"  {part:16}{launches:5} launches{megabytes:6.0f} MB for a second of audio")


def main():
    sovits = noise_sovits("v2", "meta", torch.float16)
    stage = sovits.vocoder(MOST_ITEMS).streams.stage
    report("SoVITS v2's flow and generator", stage, sovits.vits, sovits.spec.sample_rate)
    gepard = noise_gepard("full", "meta", torch.float16)
    vocoder = gepard.vocoder(MOST_ITEMS)
    report("NanoCodec's decoder", vocoder.stage, vocoder.network, gepard.spec.sample_rate)


if __name__ == "__main__":
    main()
