"""A head and worker nodes on this machine's loopback, each worker with one CPU and one logical GPU.

As a program it takes `add` and `kill NODE_ID` on standard input, and answers each with a line.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from tests.processes import BIN, ROOT, free_port, running, until


@dataclass
class Nodes:
    process: subprocess.Popen
    url: str
    environment: dict

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def job(self, *words, environment=None):
        """`ray job WORDS`."""
        words = [BIN / "ray", "job", words[0], "--address", self.url, *words[1:]]
        return subprocess.run(words, env=environment or self.environment, capture_output=True, text=True, timeout=600)

    def get(self, path):
        headers = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        return requests.get(f"{self.url}/api/{path}", headers=headers, timeout=60).json()

    def listed(self, what):
        return self.get(f"v0/{what}?detail=1&limit=10000")["data"]["result"]["result"]

    def ended(self, job):
        found = until(lambda: (own := self.get(f"jobs/{job}"))["status"] not in ("PENDING", "RUNNING") and own, 600)
        return found["status"], self.get(f"jobs/{job}/logs")["logs"]

    def is_idle(self):
        available = json.loads(self.tell("available"))
        return (
            available["CPU"] == available["GPU"] == len([n for n in self.listed("nodes") if n["state"] == "ALIVE"]) - 1
        )


@contextmanager
def private_environment(**variables):
    """For a Ray with a token that stays on loopback and calls nobody. Its sockets need a short path."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        private = {"HOME": home, "RAY_TMPDIR": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        private |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_USAGE_STATS_ENABLED": "0"}
        yield {**os.environ, **private, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}


@contextmanager
def ray_nodes(log, **variables):
    port, pipes = free_port(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = [sys.executable, "-m", "tests.ray_nodes", port]
    with (
        private_environment(**variables) as environment,
        running(words, log, port, env=environment, cwd=ROOT, **pipes) as own,
    ):
        nodes = Nodes(own, f"http://127.0.0.1:{port}", environment)
        assert nodes.tell("add") and nodes.tell("add"), log.read_text()
        yield nodes


def main(port):
    from ray.cluster_utils import Cluster

    os.chdir(Path.home())
    small = {"object_store_memory": 100_000_000}
    # A dead node is noticed in seconds.
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_failure_threshold": 5}
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": port, "_system_config": quick, **small}
    head["dashboard_agent_listen_port"] = 0  # the tests' shared Ray may hold the usual one, and jobs need this agent
    cluster, nodes = Cluster(initialize_head=True, head_node_args=head), {}
    for line in sys.stdin:
        match line.split():
            case ["add"]:
                # In a folder that nodes shared, each would unpack an upload anew, from under the others.
                own = {"temp_dir": tempfile.mkdtemp(dir=Path.home()), "dashboard_agent_listen_port": 0}
                node = cluster.add_node(num_cpus=1, num_gpus=1, **own, **small)
                nodes[node.node_id] = node
                print(node.node_id, flush=True)
            case ["kill", node_id]:
                cluster.remove_node(nodes.pop(node_id), allow_graceful=False)
                print("killed", flush=True)
            case ["available"]:
                print(json.dumps(_free(cluster)), flush=True)


def _free(cluster):
    free = cluster.global_state.available_resources()
    return {name: free.get(name, 0) for name in ("CPU", "GPU")}


if __name__ == "__main__":
    main(int(sys.argv[1]))
