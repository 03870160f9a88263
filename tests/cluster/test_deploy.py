"""The deployment files, against their schemas and tools."""

import json
import os
import re
import subprocess

import kubernetes_validate
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from tests.processes import ROOT, program

DEPLOY = ROOT / "cluster/deploy"


def documents(name):
    return list(YAML(typ="safe").load_all(DEPLOY / name))


def test_kuberay_has_valid_pods_a_token_and_no_outside_port():
    cluster, policy = documents("kuberay.yaml")
    spec = cluster["spec"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    kubernetes_validate.validate(policy, kubernetes_validate.latest_version(), strict=True)
    assert (spec["authOptions"]["mode"], spec["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
    assert f"ray=={spec['rayVersion']}" in (ROOT / "constraints.txt").read_text()


def test_the_vm_launchers_file_fits_rays_schema_and_has_no_public_address():
    (config,) = documents("vms.yaml")
    validate_config(prepare_config(config))
    assert config["provider"]["use_internal_ips"]
    assert all(node_type["node_config"]["SecurityGroupIds"] for node_type in config["available_node_types"].values())
    starts = [
        start for key in ("head", "worker") for start in config[f"{key}_start_ray_commands"] if "ray start" in start
    ]
    assert [start.startswith("RAY_AUTH_MODE=token") for start in starts] == [True, True]


def test_the_vm_launcher_gives_its_gpus_to_the_workers_containers_and_none_to_the_heads():
    (config,) = documents("vms.yaml")
    docker = config["docker"]
    assert "--gpus=all" in docker.get("worker_run_options", [])
    assert "--gpus=all" not in docker.get("run_options", []) + docker.get("head_run_options", [])


def test_compose_needs_every_secret_and_publishes_one_port_on_loopback():
    secrets = sorted(set(re.findall(r"\$\{(\w+):\?", (DEPLOY / "compose.yaml").read_text())))

    def config(names):
        words = [
            program("docker-compose"),
            "--env-file",
            os.devnull,
            "-f",
            DEPLOY / "compose.yaml",
            "config",
            "--format=json",
        ]
        return subprocess.run(words, env=dict.fromkeys(names, "x"), capture_output=True, text=True)

    assert len(secrets) == 5 and all(config(set(secrets) - {name}).returncode for name in secrets)
    services = json.loads(config(secrets).stdout)["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"]


def test_the_shell_scripts_pass_shellcheck():
    done = subprocess.run(
        [program("shellcheck"), DEPLOY / "slurm.sbatch", ROOT / ".ci/run"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
