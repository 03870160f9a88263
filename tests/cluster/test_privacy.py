"""The Ray and the MLflow that we start, with nothing in the environment to quieten them."""

import os
import socketserver
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest
import requests

from tests.processes import BIN, free_port, listening_addresses, running, sets

pytestmark = pytest.mark.slow

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.fixture
def proxy():
    """Answers nothing, and keeps the first line of every request."""

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            server.heard.append(self.rfile.readline().decode(errors="replace").strip())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_study_and_its_ui_listen_on_loopback_and_call_nobody(proxy, tmp_path):
    if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
        pytest.skip("needs a network namespace with loopback alone, so that a failure could reach nobody")
    address, port, listening = f"http://127.0.0.1:{proxy.server_address[1]}", free_port(), set()
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        environment = {"HOME": home, "TMPDIR": home, "PATH": os.environ["PATH"]}
        environment |= {
            name: address for scheme in ("http", "https") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
        }
        control = f"import requests; requests.get('http://127.0.0.1:{port}/control')"
        subprocess.run([sys.executable, "-c", control], env=environment, capture_output=True)
        assert "/control" in proxy.heard.pop()

        overrides = {"splits.folds": 1, "search.space": "{}", "augmentation.source": "csgan", "resources.workers": 2}
        words = [BIN / "study", "run", "smoke", *sets(overrides | {"csgan.steps": 40, "evaluation.metrics": "[]"})]
        with running(words, tmp_path / "log", env=environment, cwd=tmp_path) as run:
            while run.poll() is None:
                listening |= listening_addresses(run.pid)
                time.sleep(0.5)
        assert run.returncode == 0, (tmp_path / "log").read_text()
        with running(
            [BIN / "study", "ui", "--port", port], tmp_path / "log", port, env=environment, cwd=tmp_path
        ) as ui:
            found = requests.get(f"http://127.0.0.1:{port}/ajax-api/2.0/mlflow/registered-models/search", timeout=120)
            assert len(found.json()["registered_models"]) == 2
            assert requests.get(f"http://127.0.0.1:{port}/ajax-api/3.0/mlflow/ui-telemetry", timeout=120).ok
            listening |= listening_addresses(ui.pid)
    assert listening and listening <= LOOPBACK
    assert proxy.heard == []
