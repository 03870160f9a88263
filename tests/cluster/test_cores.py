import os
import subprocess
import sys

import pytest

from cluster.cores import usable_cores
from tests.processes import ROOT

pytestmark = pytest.mark.slow

ON_ONE_CORE = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import ray
from cluster.session import ray_session
with ray_session(None):
    print(ray.cluster_resources()["CPU"])
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity") or os.cpu_count() < 2, reason="needs cores to leave out")
def test_a_private_ray_has_only_the_cores_in_the_affinity_mask():
    done = subprocess.run([sys.executable, "-c", ON_ONE_CORE], cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.stdout.split() == ["1.0"], done.stderr


@pytest.mark.parametrize(
    ("membership", "limits", "cores"),
    [
        ("0::/user/job", {"user/job/cpu.max": "max 100000"}, 8),
        ("0::/user/job", {"user/job/cpu.max": "max 100000", "user/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("2:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "200000", "cpu/job/cpu.cfs_period_us": "100000"}, 2),
        ("2:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_quota_of_any_control_group_above_the_process_counts(membership, limits, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert usable_cores(tmp_path) == cores
