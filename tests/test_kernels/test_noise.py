"""The counter-based generator."""

import numpy as np
import pytest
import torch
from support.kernel_cases import assert_identical

from stretto.kernels.noise import derive_key, gumbel, normal, random_bits

KEYS = torch.tensor([derive_key(0, 0), derive_key(0, 1), derive_key(1, 0)])
POSITIONS = torch.arange(500).repeat(3, 1)


@pytest.mark.parametrize("array", [np.array, torch.tensor], ids=["numpy", "torch"])
def test_bits_are_splitmix64(array):
    bits = random_bits(array([0]), array([0]), array([1, 2, 3])).tolist()
    first_outputs_of_seed_0 = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert [value % 2**64 for value in bits] == first_outputs_of_seed_0


def test_every_seed_and_segment_has_its_own_key():
    seeds = [0, 1, -1, 17, 2**63, 2**64, 2**64 + 1, -(2**64), 10**5000]
    keys = [derive_key(seed, segment) for seed in seeds for segment in (0, 1, 17)]
    assert len(set(keys)) == len(keys)
    assert all(0 <= key < 2**63 for key in keys)


def test_noise_is_standard_normal():
    values = normal(KEYS, POSITIONS, 192)
    assert (values.shape, values.dtype) == ((3, 500, 192), torch.float32)
    quantiles = torch.special.ndtr(values.flatten().double().sort().values)
    distance = (quantiles - torch.linspace(0, 1, len(quantiles))).abs().max()
    assert distance < 1.95 / len(quantiles) ** 0.5  # Kolmogorov-Smirnov at 0.1%


def test_noise_is_uncorrelated_across_keys_positions_channels_and_with_the_sampler():
    values = normal(KEYS, POSITIONS, 192)
    sampler = gumbel(KEYS.numpy()[:, None, None], POSITIONS.numpy()[..., None], np.arange(96))
    pairs = [(values, values.roll(1, axis)) for axis in range(3)]
    # Were the streams one, the sampler's bits would be the low bits of these channels.
    low_bits = (torch.special.ndtr(values[..., ::2].double()) * 2**9).frac()
    pairs.append((low_bits, torch.from_numpy(sampler).double()))
    for pair in pairs:
        correlation = torch.stack(pair).flatten(1).corrcoef()[0, 1]
        assert correlation.abs() < 4 / pair[0].numel() ** 0.5


def test_noise_does_not_depend_on_chunks_or_on_the_batch():
    whole = normal(KEYS, POSITIONS, 7)
    chunks = [normal(KEYS, chunk, 7) for chunk in POSITIONS.split([1, 13, 486], dim=1)]
    assert_identical(torch.cat(chunks, dim=1), whole)
    assert_identical(normal(KEYS[1:2], POSITIONS[1:2], 7), whole[1:2])


def test_noise_needs_no_value_on_the_host():
    assert normal(KEYS.to("meta"), POSITIONS.to("meta"), 7).shape == (3, 500, 7)


@pytest.mark.gpu
def test_noise_is_the_same_on_a_gpu():
    on_gpu = normal(KEYS.cuda(), POSITIONS.cuda(), 192)
    assert_identical(on_gpu.cpu(), normal(KEYS, POSITIONS, 192))
