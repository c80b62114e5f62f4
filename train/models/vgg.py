"""The loss network: VGG, truncated after the deepest layer that the losses use."""

import pickle
import ssl
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

import safetensors.torch
import torch
from torch import Tensor, nn

from train.live.downloads import ProgressCallback, UnexpectedContent, fetch_tensors
from viewer.core.errors import UserError

CONVOLUTIONS_PER_STAGE = {"vgg19": (2, 2, 4, 4), "vgg16": (2, 2, 3, 3)}
LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class DownloadError(UserError):
    pass


class Vgg(nn.Module):
    """The keys of its state_dict match torchvision's."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, deepest_layer: str = LAYERS[-1]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self._end_indices: dict[str, int] = {}
        channels = 3
        for stage, conv_count in enumerate(CONVOLUTIONS_PER_STAGE[name], 1):
            for index in range(1, conv_count + 1):
                layers += [nn.Conv2d(channels, 32 << stage, 3, padding=1), nn.ReLU(inplace=True)]
                channels = 32 << stage
                self._end_indices[f"relu{stage}_{index}"] = len(layers)
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers[: self._end_indices[deepest_layer]]).requires_grad_(False)
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", 255 * torch.tensor(IMAGENET_DEVIATION).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor, last_layer: str = LAYERS[-1]) -> dict[str, Tensor]:
        """Returns the features of RGB `images` in 0..255, at each of LAYERS up to `last_layer`."""
        dtype = next(self.features.parameters()).dtype
        values = ((images - self.mean) / self.deviation).to(dtype, memory_format=torch.channels_last)
        features_by_layer = {}
        start = 0
        for name in LAYERS[: LAYERS.index(last_layer) + 1]:
            features_by_layer[name] = values = self.features[start : self._end_indices[name]](values)
            start = self._end_indices[name]
        return features_by_layer


def load_vgg(
    name: str, weights_path: Path | None, device: torch.device, deepest_layer: str, report_progress: ProgressCallback
) -> Vgg:
    """Loads VGG up to `deepest_layer` from `weights_path`, or from Hugging Face if that is None.

    It runs in bfloat16 if `device` supports it.
    """
    # VGG-16 and VGG-19 have the same first layers, so only the later layers identify a user's file.
    vgg = Vgg(name, LAYERS[-1] if weights_path else deepest_layer)
    weights_path = weights_path or _download_weights(name, list(vgg.state_dict()), report_progress)
    try:
        if weights_path.suffix.lower() == ".safetensors":
            weights = safetensors.torch.load_file(weights_path)
        else:
            weights = torch.load(weights_path, map_location="cpu", weights_only=True)
        vgg.load_state_dict({key: weights[key] for key in vgg.state_dict()})
    except (
        LookupError,
        TypeError,
        RuntimeError,
        EOFError,
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ) as error:
        raise UserError(
            f"{weights_path} does not contain torchvision's {name} weights.\n"
            "Set --loss-weights to a .safetensors or .pth file of the network that --loss-network names."
        ) from error
    if _has_bfloat16(device):
        vgg.features.bfloat16()
    return vgg.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities()["avx512_bf16"]


def _download_weights(name: str, tensor_names: list[str], report_progress: ProgressCallback) -> Path:
    repository = f"timm/{name}.tv_in1k"
    try:
        return fetch_tensors(repository, tensor_names, report_progress)
    except (OSError, HTTPException) as error:
        raise DownloadError(
            f"{name} could not be downloaded. {_get_fix_hint(error)}\n"
            f"huggingface.co/{repository}: {getattr(error, 'reason', error)}."
        ) from error


def _get_fix_hint(error: Exception) -> str:
    if isinstance(error, HTTPError):
        return f"The server answered with status {error.code}. Try again later."
    if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
        return "The system does not trust the server's certificate. Check the date, and any proxy's root certificate."
    if isinstance(error, UnexpectedContent):
        return "The data is not as expected. Try again, on another network if this one has a proxy or a sign-in page."
    return "Connect to the internet and try again."
