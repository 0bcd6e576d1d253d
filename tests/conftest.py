import gc
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from helpers import nat, train, write_corpus
from support.plugins import isolated_plugins  # noqa: F401


def pytest_collection_modifyitems(items):
    has_device = torch.cuda.is_available() or "NAT_TEST_DEVICE" in os.environ
    for item in items:
        if item.get_closest_marker("gpu") and not has_device:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def pytest_collection_finish():
    gc.freeze()  # spares every later garbage collection a walk over torch's modules
    gc.set_threshold(100_000)  # tracing and Hydra make millions of short-lived objects


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test touches the user's caches, their W&B account or the network."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "NAT_CACHE_DIR",
            "HF_DATASETS_CACHE",
            "WANDB_CACHE_DIR",
            "WANDB_DATA_DIR",
            "WANDB_CONFIG_DIR",
            "NETRC",
            "SACREBLEU",
        ):
            patch.setenv(name, str(home / name.lower()))
        patch.delenv("WANDB_API_KEY", raising=False)
        if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
            patch.setenv("OMP_NUM_THREADS", "1")
            torch.set_num_threads(1)
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def models_folder(tmp_path_factory, pytestconfig):
    """Where trained models are kept: NAT_TEST_MODELS, or else a folder of this test run."""
    if kept := os.environ.get("NAT_TEST_MODELS"):
        root = pytestconfig.invocation_params.dir / kept
        root.mkdir(parents=True, exist_ok=True)
        return root
    root = tmp_path_factory.getbasetemp()
    return root.parent if "PYTEST_XDIST_WORKER" in os.environ else root  # shared by the workers


@pytest.fixture(scope="session")
def trained(models_folder):
    """The run folder of a model that has learned the toy grammar. Treat it as read-only."""

    def run(model="layerglat"):
        folder = models_folder / "trained" / model
        steps = {"layerglat": 400, "at": 150}.get(model, 200)
        length = (f"trainer.max_steps={steps}", f"trainer.validate_every={steps}")
        with FileLock(models_folder / f"{model}.lock"):
            if not (folder / "results.json").exists():
                train(
                    folder,
                    f"model={model}",
                    "data.tokens_per_update=400",
                    "model.dropout=0",
                    *length,
                    *["model.upsample=2"] * model.endswith("dat"),
                ).ok()
        return folder

    return run


@pytest.fixture(scope="session")
def exported(trained):
    """The int8 export of the trained LayerGLAT. Treat it as read-only."""
    folder = trained().parent / "exported"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            nat("export", trained(), folder, "--int8", "--layers", 3).ok()
    return folder


@pytest.fixture
def blank_figures(monkeypatch):
    """Reports write empty image files, which saves seconds in a test that reads only tables."""
    monkeypatch.setattr(
        "nat_lightning.report.plotting.Picture.render",
        lambda _, suffixes=("png", "pdf"): dict.fromkeys(suffixes, b""),
    )


@pytest.fixture
def always_averaging(monkeypatch):
    """The average ties with the best checkpoint. In an untrained model, chance would decide."""
    monkeypatch.setattr("nat_lightning.training.run._Run._validate", lambda *_: (0, 0))


@pytest.fixture
def int8_weights_in_floats(monkeypatch):
    """CTranslate2 multiplies in fp32. Without VNNI, a toy's int8 products may overflow."""
    import ctranslate2

    start = ctranslate2.Translator.__init__

    def in_floats(self, *arguments, **options):
        start(self, *arguments, **options | {"compute_type": "float32"})

    monkeypatch.setattr(ctranslate2.Translator, "__init__", in_floats)


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """A sweep's jobs run in the test's own process, which saves importing torch for each."""
    from nat_lightning.launch.worker import work

    monkeypatch.setattr("nat_lightning.launch.train_job.run_in_processes", work)


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NAT_TEST_DATA"):
        pytest.skip("NAT_TEST_DATA does not name a folder of real corpora")
    return Path(os.environ["NAT_TEST_DATA"])


class _FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Range")))
        if (content := server.files.get(self.path[1:])) is None:
            return self.send_error(404)
        asked = self.headers.get("Range") if server.honours_ranges else None
        body = content[int(asked[len("bytes=") : -1]) :] if asked else content
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.cuts.pop(0)] if server.cuts else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Serves `files` on the loopback. Each of `cuts` ends one response after that many bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _FileHandler) as running:
        running.files, running.requests, running.cuts, running.honours_ranges = {}, [], [], True
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()
