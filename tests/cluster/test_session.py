import os
from pathlib import Path

import psutil
import pytest
import ray

from cluster.launch import train_on_workers
from cluster.reservation import reserved
from cluster.resources import Allocation
from search_spaces.errors import InputError
from study.execution.preflight import require_shared

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_ray")]


def test_the_head_has_a_home_that_stops_its_cloud_probe_and_workers_have_the_users():
    head = next(child for child in psutil.Process().children() if child.name() == "gcs_server")
    assert head.environ()["HOME"] != str(Path.home())
    assert Path(head.environ()["HOME"], "ray_bootstrap_config.yaml").exists()
    assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == str(Path.home())


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs between processes")
def test_a_folder_that_a_node_does_not_see_is_refused(tmp_path, monkeypatch):
    require_shared(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="shared file system"):
        require_shared(Path("/proc/self/cwd"))


def test_a_workers_own_error_comes_out_of_ray_train(tmp_path):
    def diverge():
        raise FloatingPointError("diverged")

    allocation = Allocation(cpus=1, gpus=0, workers=1)
    with pytest.raises(FloatingPointError, match="diverged"), reserved(allocation) as reservation:
        train_on_workers(diverge, allocation, reservation, tmp_path, cuda=False)
