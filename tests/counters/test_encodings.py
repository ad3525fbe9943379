"""Names mean to us what they mean to perf, and prepared PMUs read right."""
import os
import platform
import random
import re
import shutil

import pytest
from support import run
from support.profiler import perf_allowed
from sysfs_trees import write_tree

FIELDS = ["type", "config", "config1", "config2", "exclude_user", "exclude_kernel"]


@pytest.fixture
def encode(built, tmp_path):
    def ours(tree, event, status=0, **variables):
        return run(built / "tests/counters/encode", event, status=status,
                   env={**write_tree(tree, tmp_path), **variables})
    return ours


def numbers(result):
    return {tuple(map(int, line.split()[:6])) for line in result.stdout.splitlines()}


def perf_encodings(tree, event, root):
    """What perf passes to the kernel first for each PMU, whether or not that then fails."""
    if not shutil.which("perf") or run("perf", "--version", status=None).returncode:
        pytest.skip("perf is not installed")
    log = run("perf", "stat", "-vv", "-e", event, "true", status=None,
              env={**os.environ, **write_tree(tree, root)}).stderr
    found = {}
    for block in re.findall(r"perf_event_attr:\n(.*?)\n-{20}", log, re.S):
        fields = dict(re.findall(r"^ +(?:\{ \w+, )?(\w+)(?: \})? +(0x\w+|\d+)", block, re.M))
        values = tuple(int(fields.get(name, "0"), 0) for name in FIELDS)
        found.setdefault(values[:4], values)
    return set(found.values())


@pytest.mark.parametrize("tree, event", [
    *[("intel", event) for event in [
        "cycles", "instructions:u", "branch-misses:k", "ref-cycles:uk", "r01c2", "r1a8:u",
        "cpu/event=0x3c,umask=0/", "cpu/event=0xa3,umask=4,cmask=4,inv,edge/k", "cpu/r01c2/",
        "cpu/event=0xb7,umask=1,offcore_rsp=0x3fbc000001/",
        "cpu/config=0x1234,config1=5,config2=6/",
        "cpu/cpu-cycles/u", "L1-dcache-load-misses", "LLC-stores", "dTLB-prefetch-misses",
        "iTLB-loads", "branch-load-misses", "node-loads", "stalled-cycles-backend", "faults:u",
        "major-faults", "migrations"]],
    *[("intel-hybrid", event) for event in [
        "cycles", "instructions:u", "LLC-load-misses", "r01c2", "mem-loads",
        "cpu_atom/event=0xc2,umask=2/", "cpu_core/mem-loads/u", "cpu_core/slots/",
        "cpu_atom/topdown-retiring/"]],
    *[("amd", event) for event in [
        "cpu/event=0x28f,umask=0x03/", "cpu/event=0xfff/", "cpu/event=0x1c0,cmask=1,inv/u",
        "op_cache_misses", "r20000038f"]],
    *[("big-little", event) for event in [
        "inst_retired", "cpu_cycles:u", "inst_spec", "armv8_cortex_a53/event=0x4004,long/",
        "armv8_cortex_a72/inst_retired,rdpmc/u"]],
])
def test_matches_perf(encode, ownperf, tmp_path, tree, event):
    if tree in ("intel-hybrid", "big-little") and not perf_allowed(ownperf):
        pytest.skip("perf events are denied here, so perf gives up after the first PMU")
    assert numbers(encode(tree, event)) == perf_encodings(tree, event, tmp_path)


def test_split_ranges_hold_any_value(encode):
    generator = random.Random(1)
    for _ in range(30):
        event, umask = generator.randrange(1 << 12), generator.randrange(1 << 8)
        config = event & 0xff | umask << 8 | event >> 8 << 32
        assert numbers(encode("amd", f" CPU/ Event={event:#X} , umask={umask} /\r\n")) == {
            (4, config, 0, 0, 0, 0)}


def test_a_term_overrides_a_listed_event(encode):
    for event in ("cpu_core/mem-loads,ldlat=4/", "cpu_core/ldlat=4,mem-loads/"):
        assert numbers(encode("intel-hybrid", event)) == {(4, 0x1cd, 4, 0, 0, 0)}


def test_each_kind_of_core_comes_with_its_cpus(encode):
    assert encode("big-little", "cycles").stdout.splitlines() == [
        f"0 {8 << 32} 0 0 0 0 0", f"0 {9 << 32} 0 0 0 0 1"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="libpfm4 has no Intel tables here")
def test_vendor_names(encode):
    def skylake(event, **options):
        return encode("intel", event, LIBPFM_FORCE_PMU="skl", **options)

    for name in ("mem_load_retired.l1_miss", "MEM_LOAD_RETIRED:L1_MISS",
                 "skl::mem_load_retired.l1_miss"):
        assert [(type_, config & 0xffff, *rest) for type_, config, *rest in numbers(skylake(name))
                ] == [(4, 0x08d1, 0, 0, 0, 0)]
    assert numbers(skylake("mem_load_retired.l1_miss:u")).pop()[4:] == (0, 1)
    assert 'Did you mean "mem_load_retired.l1_miss"?' in skylake(
        "mem_load_retired.l1_mis", status=1).stderr
    assert "`ownperf list mem_load_retired`" in skylake("mem_load_retired", status=1).stderr


@pytest.mark.parametrize("tree, scene", [
    ("intel", "pages"), ("intel-hybrid", "hybrid"), ("intel-hybrid", "topdown"),
    ("intel-hybrid", "mixed-cores"), ("intel", "closed"), ("big-little", "apple"),
    ("intel-hybrid", "refusals"), ("big-little", "old-arm-kernel"), ("no-pmu", "still-lock")])
def test_prepared_pmu(built, tmp_path, tree, scene):
    if scene in ("pages", "hybrid", "closed") and platform.machine() != "x86_64":
        pytest.skip("only x86-64 has rdpmc")
    run(built / "tests/counters/fake-pmu", scene, env=write_tree(tree, tmp_path))
