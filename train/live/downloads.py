"""Downloads selected tensors of a model on Hugging Face. VGG-16's first layers are 7 MB of a 553 MB file."""

import hashlib
import json
import math
import ssl
import time
from collections.abc import Callable, Collection, Iterator
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import huggingface_hub
import safetensors.torch
import torch
import truststore

from viewer.core.directories import get_cache_directory
from viewer.io.outputs import Outputs

ProgressCallback = Callable[[int, int], None]  # (received bytes, total bytes)


class PinnedModel(NamedTuple):
    revision: str
    sha256_by_tensor_count: dict[int, str]  # of the first tensors' bytes, concatenated in order of name


class UnexpectedContent(OSError):
    """The server's reply is not the requested model."""


PINNED_MODELS = {
    "timm/vgg16.tv_in1k": PinnedModel(
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        {
            14: "ca0dd4c1fb2bbdd2725783de73dffb996db617f51106e72b50cd03dedd604b80",
            20: "078638ce6dc4d079eee5a41fa93076da517701b79048a5e1800b19d4e5f6be3e",
        },
    )
}

_FILE = "model.safetensors"
_HEADER_BYTES = 1 << 14
_CHUNK_BYTES = 1 << 18
_TIMEOUT_S = 30
_RETRY_DELAYS_S = (1, 2, 4, 8)  # for each byte range


def get_tensor_cache_path(repository: str, tensor_count: int) -> Path:
    return get_cache_directory() / f"{repository.rpartition('/')[2]}-{tensor_count}.safetensors"


def fetch_tensors(repository: str, names: Collection[str], report_progress: ProgressCallback) -> Path:
    """Returns the path of a file with the float32 tensors `names`.

    Only the first call uses the network, and raises OSError if that fails.
    """
    if (path := get_tensor_cache_path(repository, len(names))).exists():
        return path
    if isinstance(hub_cache_path := huggingface_hub.try_to_load_from_cache(repository, _FILE), str):
        return Path(hub_cache_path)
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        raise OSError("HF_HUB_OFFLINE is set")
    pinned = PINNED_MODELS.get(repository)
    url = huggingface_hub.hf_hub_url(repository, _FILE, revision=pinned.revision if pinned else None)
    tensors, sha256 = _download_tensors(url, sorted(names), report_progress)
    if pinned and sha256 != (expected := pinned.sha256_by_tensor_count[len(names)]):
        raise UnexpectedContent(f"the tensors' SHA-256 is {sha256}, not {expected}")
    if not path.exists():  # another process may have written it in the meantime
        Outputs([path], overwrite=True).write_file(path, safetensors.torch.save(tensors))
    return path


def _download_tensors(
    url: str, names: list[str], report_progress: ProgressCallback
) -> tuple[dict[str, torch.Tensor], str]:
    """Returns the tensors, and the SHA-256 of their bytes in the order of `names`."""
    # The system's verifier: Windows fetches root certificates on demand, so OpenSSL may not find them in its store.
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    header = b"".join(_read_range_with_retries(url, 0, _HEADER_BYTES, context))
    data_offset = 8 + int.from_bytes(header[:8], "little")
    try:
        entries = json.loads(header[8:data_offset])
        total_bytes = sum(4 * math.prod(entries[name]["shape"]) for name in names)
    except (ValueError, KeyError) as error:
        raise UnexpectedContent("the reply is not the requested model") from error
    tensors = {}
    received_bytes = 0
    checksum = hashlib.sha256()
    for name in names:
        start, stop = entries[name]["data_offsets"]
        data = bytearray()
        for chunk in _read_range_with_retries(url, data_offset + start, data_offset + stop, context):
            data += chunk
            received_bytes += len(chunk)
            report_progress(received_bytes, total_bytes)
        checksum.update(data)
        tensors[name] = torch.frombuffer(data, dtype=torch.float32).view(entries[name]["shape"])
    return tensors, checksum.hexdigest()


def _read_range_with_retries(url: str, start: int, stop: int, context: ssl.SSLContext) -> Iterator[bytes]:
    """Yields the bytes from `start` up to `stop`. After a transient error it resumes at the first missing byte."""
    delays_s = list(_RETRY_DELAYS_S)
    while start < stop:
        try:
            for chunk in _read_range(url, start, stop, context):
                start += len(chunk)
                yield chunk
        except (OSError, HTTPException) as error:
            if not delays_s or not _is_transient(error):
                raise
            time.sleep(delays_s.pop(0))


def _is_transient(error: Exception) -> bool:
    """False for a failed name lookup or a refused connection, so that an offline machine fails at once."""
    if isinstance(error, HTTPError):
        return error.code == HTTPStatus.TOO_MANY_REQUESTS or error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
    cause = error.reason if isinstance(error, URLError) else error
    is_interruption = isinstance(cause, ConnectionError | TimeoutError | HTTPException | ssl.SSLEOFError)
    return is_interruption and not isinstance(cause, ConnectionRefusedError)


def _read_range(url: str, start: int, stop: int, context: ssl.SSLContext) -> Iterator[bytes]:
    request = Request(url, headers={"Range": f"bytes={start}-{stop - 1}"})
    with urlopen(request, timeout=_TIMEOUT_S, context=context) as response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            raise UnexpectedContent(f"the reply to a range request has status {response.status}")
        while start < stop:
            if not (chunk := response.read(min(_CHUNK_BYTES, stop - start))):
                raise ConnectionError(f"the connection closed with {stop - start} bytes missing")
            start += len(chunk)
            yield chunk
