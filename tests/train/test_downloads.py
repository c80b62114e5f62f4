"""Downloading VGG's tensors, from a loopback server."""

import hashlib
import http.server
import ssl
import threading
from urllib.error import URLError

import huggingface_hub
import pytest
import safetensors.torch
import torch
import truststore

from tests.train.conftest import create_random_vgg
from train.live import downloads
from train.models.vgg import Vgg, load_vgg
from train.recipes.base import Recipe
from train.recipes.tuned import TunedRecipe
from viewer.core.errors import UserError

REPOSITORY = "timm/vgg16.tv_in1k"
TENSOR_BYTES = 6_941_952


@pytest.fixture(scope="module")
def vgg_weights():
    return dict(list(create_random_vgg("vgg16").state_dict().items())[:14])


@pytest.fixture
def model_server(monkeypatch, vgg_weights):
    """Serves one model. It answers with each of `error_statuses` first, and truncates replies to `reply_limit`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            model_server.request_paths.append(self.path)
            if model_server.error_statuses:
                self.send_error(model_server.error_statuses.pop(0))
                return
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.end_headers()
            body = model_server.content[start : last + 1][: model_server.reply_limit]
            model_server.sent_bytes += len(body)
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    sha256 = hashlib.sha256(b"".join(vgg_weights[name].numpy().tobytes() for name in sorted(vgg_weights))).hexdigest()
    monkeypatch.setitem(downloads.PINNED_MODELS[REPOSITORY].sha256_by_tensor_count, len(vgg_weights), sha256)
    monkeypatch.setattr(downloads, "_RETRY_DELAYS_S", [0] * len(downloads._RETRY_DELAYS_S))
    monkeypatch.setattr("train.models.vgg._has_bfloat16", lambda device: False)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as model_server:
        model_server.content = safetensors.torch.save(vgg_weights | {"classifier": torch.zeros(1 << 18)})
        model_server.request_paths = []
        model_server.error_statuses = []
        model_server.reply_limit = None
        model_server.sent_bytes = 0
        threading.Thread(target=model_server.serve_forever, args=[0.01]).start()
        base_url = f"http://127.0.0.1:{model_server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_, revision=None: f"{base_url}/{revision}")
        monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield model_server
        model_server.shutdown()


def load_weights(report_progress=lambda *_: None):
    return load_vgg("vgg16", None, torch.device("cpu"), "relu3_3", report_progress).state_dict()


def test_only_the_required_layers_are_downloaded_once_from_the_pinned_revision(model_server, vgg_weights):
    reports = []
    for _ in range(2):
        torch.testing.assert_close(load_weights(lambda *report: reports.append(report)), vgg_weights, atol=0, rtol=0)
    assert TENSOR_BYTES < model_server.sent_bytes < 7e6
    assert reports[-1] == (TENSOR_BYTES, TENSOR_BYTES)
    assert set(model_server.request_paths) == {f"/{downloads.PINNED_MODELS[REPOSITORY].revision}"}


def test_transient_errors_are_retried_and_no_byte_is_downloaded_twice(model_server, vgg_weights):
    model_server.error_statuses = [429, 503]
    model_server.reply_limit = 1 << 20
    torch.testing.assert_close(load_weights(), vgg_weights, atol=0, rtol=0)
    assert model_server.sent_bytes < 7e6


@pytest.mark.parametrize(("status", "expected_request_count"), [(503, 5), (404, 1)])
def test_a_persistent_error_names_its_status(model_server, status, expected_request_count):
    model_server.error_statuses = [status] * 10
    with pytest.raises(UserError, match=f"status {status}. Try again later"):
        load_weights()
    assert len(model_server.request_paths) == expected_request_count


def test_corrupt_tensors_are_rejected_and_not_cached(model_server):
    model_server.content = model_server.content[:-1] + bytes([model_server.content[-1] ^ 1])
    with pytest.raises(UserError, match="SHA-256"):
        load_weights()
    assert not downloads.get_tensor_cache_path(REPOSITORY, 14).exists()


def test_the_system_verifies_certificates_and_a_rejection_is_named(model_server, monkeypatch):
    contexts = []

    def reject_certificate(request, timeout, context=None):
        contexts.append(context)
        raise URLError(ssl.SSLCertVerificationError("certificate verify failed"))

    monkeypatch.setattr(downloads, "urlopen", reject_certificate)
    with pytest.raises(UserError, match="does not trust the server's certificate"):
        load_weights()
    assert [type(context) for context in contexts] == [truststore.SSLContext]


def test_every_recipes_tensors_have_a_checksum():
    tensor_counts = {len(Vgg("vgg16", recipe.DEEPEST_LAYER).state_dict()) for recipe in (Recipe, TunedRecipe)}
    assert tensor_counts == set(downloads.PINNED_MODELS[REPOSITORY].sha256_by_tensor_count)
