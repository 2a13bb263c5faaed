"""The half of Kokoro that makes sound (iSTFTNet). Nearly all of the time goes here."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechlm.inference.synthesizers.kokoro.layers import Conv, Graph, Linear, StyleBlock, StyleNorm, frozen, mask_of

RATE, FRAME = 24000, 600  # samples a second, and a frame
_FFT, _HOP = 20, 5
_DECODER = "/decoder/decoder"
_GENERATOR = f"{_DECODER}/generator"


class SnakeConv(nn.Module):
    def __init__(self, graph: Graph, block: str, half: int, index: int) -> None:
        super().__init__()
        name = f"{_GENERATOR}/{block}"
        self.norm = StyleNorm(graph, f"{name}/adain{half}.{index}")
        self.conv = Conv(graph, f"{name}/convs{half}.{index}")
        self.alpha = frozen(graph.tensors[f"decoder.decoder.generator.{block}.alpha{half}.{index}"].flatten())

    def forward(self, x: Tensor, style: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(x, style, mask).mul_(mask)
        wave = (x * self.alpha).sin_()
        return self.conv(x.addcmul_(wave.mul_(wave), 1 / self.alpha))


class SnakeBlock(nn.Module):
    def __init__(self, graph: Graph, block: str) -> None:
        super().__init__()
        self.firsts = nn.ModuleList(SnakeConv(graph, block, 1, index) for index in range(3))
        self.seconds = nn.ModuleList(SnakeConv(graph, block, 2, index) for index in range(3))

    def forward(self, x: Tensor, style: Tensor, mask: Tensor) -> Tensor:
        for first, second in zip(self.firsts, self.seconds, strict=True):
            x = second(first(x, style, mask), style, mask).add_(x)
        return x


class Stage(nn.Module):
    """Raises the rate, and adds the excitation."""

    def __init__(self, graph: Graph, index: int) -> None:
        super().__init__()
        self.up, self.listen = (
            Conv(graph, f"{_GENERATOR}/ups.{index}"),
            Conv(graph, f"{_GENERATOR}/noise_convs.{index}"),
        )
        self.excite = SnakeBlock(graph, f"noise_res.{index}")
        self.blocks = nn.ModuleList(SnakeBlock(graph, f"resblocks.{3 * index + i}") for i in range(3))

    def forward(self, x: Tensor, excitation: Tensor, style: Tensor, lengths: Tensor) -> Tensor:
        """`lengths` are those of the result."""
        x, source = self.up(functional.leaky_relu(x, 0.1)), self.listen(excitation)
        if source.shape[1] > x.shape[1]:  # a spectrogram has one column more than it has hops
            x = torch.cat([x[:, 1:2], x], dim=1)
        mask = mask_of(lengths, x)
        x = x + self.excite(source, style, mask)
        return sum(block(x, style, mask) for block in self.blocks) * (mask / len(self.blocks))


class Excitation(nn.Module):
    """The spectrogram of nine harmonics of the pitch, with breath."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.merge = Linear(graph, f"{_GENERATOR}/m_source/l_linear")
        self.window = frozen(torch.hann_window(_FFT))
        # The same noise for every sentence, so that none depends on its batch.
        self.noise = frozen(torch.randn(10 * RATE, generator=torch.Generator().manual_seed(0)))

    def forward(self, pitch: Tensor, frames: Tensor) -> Tensor:
        step, weights = FRAME // 2, self.merge.weight[0]
        turns = (pitch[..., 0].double() * (step / RATE)).cumsum(1)
        phase = (functional.interpolate(turns[:, None], scale_factor=step, mode="linear")[:, 0] % 1).float()
        tone = sum(weight * torch.sin(phase * (2 * math.pi * k)) for k, weight in enumerate(weights, 1))
        noise = self.noise[torch.arange(phase.shape[1], device=phase.device) % len(self.noise)] * weights.norm()
        voiced = (pitch[..., 0] > 10).repeat_interleave(step, dim=1)
        wave = torch.tanh(torch.where(voiced, 0.1 * tone + 0.003 * noise, noise / 30) + self.merge.bias)
        wave *= mask_of(frames * FRAME, wave)[..., 0]
        spectrum = torch.stft(wave, _FFT, _HOP, window=self.window, pad_mode="constant", return_complex=True).mT
        both = torch.cat([spectrum.abs(), spectrum.angle()], dim=2)
        return both * mask_of(frames * (FRAME // _HOP) + 1, both)


class Vocoder(nn.Module):
    """The convolutions run in `dtype`. Phases need fp32."""

    def __init__(self, graph: Graph, dtype: torch.dtype) -> None:
        super().__init__()
        self.pitch, self.energy = Conv(graph, f"{_DECODER}/F0_conv"), Conv(graph, f"{_DECODER}/N_conv")
        self.excitation, self.dtype = Excitation(graph), dtype
        self.reminder = Conv(graph, f"{_DECODER}/asr_res/asr_res.0").to(dtype)
        self.first = StyleBlock(graph, f"{_DECODER}/encode").to(dtype)
        self.blocks = nn.ModuleList(StyleBlock(graph, f"{_DECODER}/decode.{i}") for i in range(4)).to(dtype)
        self.stages = nn.ModuleList(Stage(graph, i) for i in range(2)).to(dtype)
        self.out = Conv(graph, f"{_GENERATOR}/conv_post")

    def forward(self, content: Tensor, pitch: Tensor, energy: Tensor, style: Tensor, frames: Tensor) -> Tensor:
        content, style = content.to(self.dtype), style.to(self.dtype)
        mask = mask_of(frames, content)
        curves = torch.cat([self.pitch(pitch), self.energy(energy)], dim=2).to(self.dtype)
        x, reminder = self.first(torch.cat([content, curves], dim=2), style, mask), self.reminder(content)
        for block in self.blocks:
            x = block(torch.cat([x, reminder, curves], dim=2), style, mask)
        x = x * mask_of(2 * frames, x)
        excitation, columns = self.excitation(pitch, frames).to(self.dtype), frames * (FRAME // _HOP) + 1
        for stage, lengths in zip(self.stages, (20 * frames, columns), strict=True):
            x = stage(x, excitation, style, lengths)
        level, angle = self.out(functional.leaky_relu(x).float()).chunk(2, dim=2)
        spectrum = torch.polar(torch.where(mask_of(columns, level) > 0, level.exp(), 0), angle.sin())
        return torch.istft(spectrum.mT, _FFT, _HOP, window=self.excitation.window)
