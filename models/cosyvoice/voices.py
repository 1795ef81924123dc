"""What the networks are given of a clip: its speech tokens, its mel and a speaker vector."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from stretto.models.audio.signal import kaldi_fbank, resample_sinc, slaney_filters, spectrogram
from stretto.models.cosyvoice.flow.cache import FlowVoice
from stretto.models.errors import LoadError
from stretto.models.voice import Clip

SAMPLE_RATE, LISTENING_RATE = 24_000, 16_000  # of the mel, and of the two ONNX models
FFT_SIZE, HOP, BANDS = 1920, 480, 80


def whisper_mel(samples: Tensor) -> Tensor:
    """[frames, 128] at 100 Hz, from 16 kHz audio."""
    spectrum = torch.stft(samples, 400, 160, window=torch.hann_window(400), return_complex=True)
    energies = spectrum.T[:-1].abs().square() @ slaney_filters(LISTENING_RATE, 400, 128, 8000)
    logs = energies.clamp_min(1e-10).log10()
    return (logs.maximum(logs.max() - 8) + 4) / 4


def flow_mel(samples: Tensor, highest: float) -> Tensor:
    """[frames, 80] at 50 Hz, from 24 kHz audio."""
    filters = slaney_filters(SAMPLE_RATE, FFT_SIZE, BANDS, highest)
    return (spectrogram(samples, FFT_SIZE, HOP, floor=1e-9) @ filters).clamp_min(1e-5).log()


class OnnxModel:
    """Runs on the CPU. Inputs go by position, as their published names are not to be relied on."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                str(path), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors have no base class of their own
            raise LoadError(f"{path} is not a whole ONNX model. Download it again.") from error
        self.weight_bytes = path.stat().st_size

    def __call__(self, *inputs: Tensor) -> Tensor:
        names = (each.name for each in self._session.get_inputs())
        feed = {n: x.contiguous().numpy() for n, x in zip(names, inputs, strict=True)}
        return torch.from_numpy(self._session.run(None, feed)[0]).flatten()


class ClipEncoder:
    def __init__(self, tokenizer: OnnxModel, speaker: OnnxModel, highest: float) -> None:
        self.tokenizer, self.speaker, self.highest = tokenizer, speaker, highest

    def __call__(self, clip: Clip) -> FlowVoice:
        samples = torch.tensor(clip.samples)
        heard = resample_sinc(samples, clip.sample_rate, LISTENING_RATE)
        features, bank = whisper_mel(heard), kaldi_fbank(heard, LISTENING_RATE)
        tokens = self.tokenizer(features.T[None], torch.tensor([len(features)], dtype=torch.int32))
        mel = flow_mel(resample_sinc(samples, clip.sample_rate, SAMPLE_RATE), self.highest)
        count = min(len(tokens), len(mel) // 2)
        speaker = self.speaker((bank - bank.mean(0))[None])
        return FlowVoice(tokens[:count].long().numpy(), mel[: 2 * count].numpy(), speaker.numpy())
