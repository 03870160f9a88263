"""Ray's real autoscaler, whose nodes are processes on this machine."""

import json
import subprocess

import pytest

from study.workspace.files import read_json
from tests.processes import BIN, free_port, running, sets
from tests.ray_nodes import private_environment

pytestmark = pytest.mark.slow

HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
LISTS = (
    "cluster_synced_files",
    "initialization_commands",
    "setup_commands",
    "head_setup_commands",
    "worker_setup_commands",
    "head_start_ray_commands",
    "worker_start_ray_commands",
)


def test_a_cluster_without_workers_grows_for_a_study_unless_it_never_could_fit(tmp_path):
    port = free_port()
    types = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 2},
    }
    # By its class: Ray's wheel lacks the defaults that the provider's own name would load.
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
    }
    provider |= {"gcs_address": f"127.0.0.1:{port}", "head_node_id": HEAD}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True}
    config = {"cluster_name": "test", "max_workers": 2, "provider": provider | {"launch_multiple": True}, "auth": {}}
    config |= {
        "available_node_types": types,
        "head_node_type": "ray.head.default",
        "idle_timeout_minutes": 5,
        "docker": {},
    }
    (tmp_path / "cluster.json").write_text(json.dumps(config | {"file_mounts": {}} | {name: [] for name in LISTS}))
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    head = {
        "RAY_NODE_TYPE_NAME": "ray.head.default",
        "RAY_CLOUD_INSTANCE_ID": HEAD,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD,
    }
    words = [BIN / "ray", "start", "--head", "--block", f"--port={port}", "--num-cpus=0", "--include-dashboard=false"]
    words += [f"--autoscaling-config={tmp_path / 'cluster.json'}", "--object-store-memory=100000000"]
    with (
        private_environment(**variables) as environment,
        running(words, tmp_path / "log", port, env=environment | head),
    ):

        def run(overrides):
            small = {"splits.folds": 2, "search.space": "{}", "evaluation.metrics": "[]", "augmentation.source": "none"}
            words = [
                BIN / "study",
                "run",
                "smoke",
                *sets(small | {"resources.address": f"127.0.0.1:{port}"} | overrides),
            ]
            return subprocess.run(words, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=150)

        refused = run({"resources.cpus": 64, "resources.gpus": 0})
        assert refused.returncode == 2 and "64 CPUs" in refused.stderr and "autoscaler" in refused.stderr, (
            refused.stderr
        )
        done = run({"resources.logical_gpus": True})
        assert done.returncode == 0 and "Asking the cluster to grow" in done.stderr, done.stderr
    assert [read_json(file)["gpus"] for file in tmp_path.glob("workspace/store/regressor/*/stage.json")] == [1, 1]
