import os
from types import SimpleNamespace

import pytest

from darkmap import system

CGROUP_V1_MEMBERSHIP = (
    "5:cpuset:/other\n4:memory:/slurm/job\n3:cpu,cpuacct:/slurm/job\n1:name=systemd:/other\n0::/"
)


def make_v1_quota_files(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": "100"}


@pytest.mark.parametrize(
    ("membership", "files", "core_count", "memory_bytes"),
    [
        (None, {}, 8, 1000),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 8, 1000),
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "600"}, 2, 600),
        ("0::/a/b", {"a/b/cpu.max": "300 100", "a/b/memory.max": "600"}, 3, 600),
        ("0::/a/b", {"a/b/cpu.max": "500 100", "a/cpu.max": "400 100"}, 4, 1000),
        ("0::/a/b", {"a/c/cpu.max": "100 100", "a/c/memory.max": "1"}, 8, 1000),
        ("0::/a", {"a/memory.max": "600", "a/memory.stat": "anon 250\nfile 300"}, 8, 350),
        (
            CGROUP_V1_MEMBERSHIP,
            make_v1_quota_files(".", "-1") | make_v1_quota_files("other", "100"),
            8,
            1000,
        ),
        (CGROUP_V1_MEMBERSHIP, make_v1_quota_files("slurm/job", "300"), 3, 1000),
        # Inside a container, the process's cgroup is mounted as the root.
        (
            CGROUP_V1_MEMBERSHIP,
            make_v1_quota_files(".", "300") | {"memory/memory.limit_in_bytes": "700"},
            3,
            700,
        ),
        (
            CGROUP_V1_MEMBERSHIP,
            {
                "memory/slurm/memory.limit_in_bytes": "700",
                "memory/slurm/memory.stat": "rss 0\ntotal_rss 200",
            },
            8,
            500,
        ),
    ],
)
def test_limits_of_cgroup_and_its_ancestors_apply(
    tmp_path, monkeypatch, membership, files, core_count, memory_bytes
):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    assert (system.get_usable_core_count(), system.get_available_memory()) == (
        core_count,
        memory_bytes,
    )
