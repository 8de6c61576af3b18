"""Libraries built in odd ways, their debug files, and files that are damaged or hostile."""

import os
import random
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import tool
from libraries.plans import ARCHITECTURES, binutil, plan, run_plan
from libraries.truth import EDGES
from libraries.variants import sections, stripped

SOURCES = sorted((tool.ROOT / "tests/fixtures/image").glob("*.cc"))
ARCH = os.uname().machine
ROLES = {"edge": 6, "thread-start": 1, "op-posted": 3, "op-done": 2, "collective": 2}


def build(path, *flags, compiler="g++", kind="-shared"):
    path.parent.mkdir(parents=True, exist_ok=True)
    common = ["-O2", "-g", "-fPIC", "-fvisibility=hidden", "-Wl,--unresolved-symbols=ignore-all"]
    subprocess.run([compiler, *common, kind, *flags, "-o", path, *SOURCES], check=True)
    return path


def roles(result):
    return Counter(site["role"] for site in result["sites"])


def collectives(result):
    return sorted(site["detail"] for site in result["sites"] if site["role"] == "collective")


def split(library, debug, *options):
    """Moves the symbols and DWARF out, as packagers do."""
    debug.parent.mkdir(parents=True, exist_ok=True)
    binutil(ARCH, "objcopy", "--only-keep-debug", "--compress-debug-sections", library, debug)
    binutil(ARCH, "objcopy", "--strip-all", *options, library)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return build(tmp_path_factory.mktemp("small") / "libnccl.so")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"flags": ["-fno-plt", "-Wl,-z,now,--hash-style=sysv"]},
        {"flags": ["-gdwarf-4", "-gz", "-Wl,-z,max-page-size=65536"]},
        {"kind": "-pie"},
        {"kind": "-no-pie"},
        *(
            {
                "compiler": "clang++",
                "flags": [f"--target={arch}-linux-gnu", "-nostdlib"],
                "arch": arch,
            }
            for arch in ARCHITECTURES
        ),
    ],
    ids=["library", "no-plt", "compressed", "program", "fixed-address", "clang-x86", "clang-arm"],
)
def test_every_way_of_linking_gives_all_sites_with_or_without_symbols(tmp_path, options):
    options = dict(options)
    arch = options.pop("arch", ARCH)
    library = build(tmp_path / "any name", *options.pop("flags", []), **options)
    plain = plan(library)
    assert (plain["library"], plain["version"], plain["version_code"]) == ("NCCL", "2.99.1", 29901)
    assert roles(plain) == ROLES
    assert {site["detail"] for site in plain["sites"] if site["role"] == "edge"} == set(EDGES)
    assert collectives(plain) == ["ALL_REDUCE", "BROADCAST"]
    assert plain["layout"]["COMM_RANKS"] == (12, 4)
    assert plain["layout"]["PROXY_ACTIVE"] == (16, 8)
    assert plain["layout"]["ARGS_CHUNK_SIZE"] == (48, 8)

    bare = plan(stripped(library, arch, tmp_path / "stripped"))
    assert (bare["sites"], bare["globals"]) == (plain["sites"], plain["globals"])
    assert bare["layout"] == {}
    assert "2.99.1" in bare["no_layout"] and "--debug-file" in bare["no_layout"]


def test_bcast_is_probed_only_where_it_bypasses_broadcast(tmp_path):
    assert "BCAST" in collectives(plan(build(tmp_path / "lib", "-DBCAST_BYPASSES")))


def test_doubt_about_one_edge_leaves_the_public_calls_and_says_why(tmp_path):
    library = build(tmp_path / "lib", "-DSLEEP=99")
    for result in plan(library), plan(stripped(library, ARCH, tmp_path / "stripped")):
        assert roles(result) == {"collective": 2}
        assert "hook" in result["no_edges"] and "; " in result["no_edges"]


def test_one_call_for_idle_and_active_is_left_to_the_probe_to_tell_apart(tmp_path):
    library = build(tmp_path / "lib", "-DMERGE_CALLS")
    for result in plan(library), plan(stripped(library, ARCH, tmp_path / "stripped")):
        edges = {site["detail"] for site in result["sites"] if site["role"] == "edge"}
        assert edges == {*EDGES[2:], "IN_ARGUMENT"}


def test_an_inlined_function_gets_no_site(tmp_path):
    library = build(tmp_path / "lib", "-DINLINE_POSTING")
    for result in plan(library), plan(stripped(library, ARCH, tmp_path / "stripped")):
        assert roles(result).keys() == ROLES.keys() - {"op-posted"}


def test_a_known_version_with_other_structs_gets_no_layout(tmp_path):
    result = plan(build(tmp_path / "lib", "-s", '-DBANNER="NCCL version 2.28.9+cuda13.0"'))
    assert result["layout"] == {}
    assert "differ from those of NVIDIA's release" in result["no_layout"]


def test_rccl_is_told_apart_and_gets_no_layout_of_nvidias(tmp_path):
    library = build(tmp_path / "lib", '-DBANNER="RCCL version : 2.27.7"')
    result = plan(library)
    assert (result["library"], result["version"], roles(result)) == ("RCCL", "2.27.7", ROLES)
    assert result["layout_source"] == "dwarf"
    assert "no built-in layout" in plan(stripped(library, ARCH, tmp_path / "bare"))["no_layout"]


def test_other_files_are_of_no_interest(tmp_path):
    user = build(tmp_path / "user.so", "-DIMPORTS_NCCL")
    (tmp_path / "empty").touch()
    for path in user, sys.executable, __file__, tmp_path / "empty":
        assert plan(path)["library"] == "none"


BUILD_ID = "-Wl,--build-id=0xabcdef0123456789"
NO_BUILD_ID = "-Wl,--build-id=none"


@pytest.mark.parametrize(
    ("flag", "place"),
    [
        (BUILD_ID, "usr/lib/debug/.build-id/ab/cdef0123456789.debug"),
        (NO_BUILD_ID, "opt/nccl.debug"),
        (NO_BUILD_ID, "opt/.debug/nccl.debug"),
        (BUILD_ID, "usr/lib/debug/opt/nccl.debug"),
    ],
)
def test_a_debug_file_is_found_under_the_root_of_the_process(tmp_path, flag, place):
    library = build(tmp_path / "opt/lib", flag)
    plain = plan(library)
    split(library, tmp_path / place, f"--add-gnu-debuglink={tmp_path / place}")
    assert plan("/opt/lib", "-r", tmp_path) == plain | {"layout_source": "debug-file"}


@pytest.mark.parametrize("flag", [BUILD_ID, NO_BUILD_ID])
def test_a_given_debug_file_must_belong_to_the_library(tmp_path, flag):
    own = build(tmp_path / "own", flag)
    other = build(tmp_path / "other", "-DSLEEP=99", flag.replace("abc", "cba"))
    library = stripped(own, ARCH, tmp_path / "lib")
    assert plan(library, "-d", own)["layout_source"] == "debug-file"
    for wrong in other, tmp_path / "missing", __file__:
        assert plan(library, "-d", wrong) == plan(library)
        assert "is of another build" in run_plan(library, "-d", wrong).stderr


def test_a_debug_link_cannot_leave_the_root_or_open_a_pipe_or_be_stale(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "nccl.debug"
    link = root / "nccl.debug"
    split(build(root / "lib", NO_BUILD_ID), outside, f"--add-gnu-debuglink={outside}")
    for make, source in (
        (lambda: shutil.copy(outside, link), "debug-file"),
        (lambda: link.symlink_to(outside), "none"),
        (lambda: link.symlink_to("../nccl.debug"), "none"),
        (lambda: os.mkfifo(link), "none"),
        (lambda: link.write_bytes(outside.read_bytes() + b"changed"), "none"),
    ):
        make()
        result = plan("/lib", "-r", root)
        assert (result["layout_source"], roles(result)) == (source, ROLES)
        link.unlink()


def test_a_file_cut_short_is_an_error_with_a_remedy(small, tmp_path):
    (tmp_path / "cut").write_bytes(small.read_bytes()[:-2000])
    done = run_plan(tmp_path / "cut")
    assert done.returncode == 1
    assert "cut short; reinstall it" in done.stderr


def test_damage_anywhere_costs_at_most_an_error(small, tmp_path):
    chance = random.Random(1)
    original = small.read_bytes()
    parts = [(at, size) for _, at, size in sections(small, ARCH).values() if size]
    parts += [(0, 512), (len(original) - 2000, 2000)]  # the headers
    outcomes = Counter()
    for start, size in parts * 4:
        data = bytearray(original)
        for _ in range(chance.choice([1, 4, 64])):
            data[start + chance.randrange(size)] = chance.choice([0, 0xFF, chance.randrange(256)])
        (tmp_path / "damaged").write_bytes(data)
        done = run_plan(tmp_path / "damaged")
        assert done.returncode == 0 or "damaged" in done.stderr.partition(": the file")[2]
        outcomes['"NCCL"' in done.stdout] += 1
    assert outcomes[True] and outcomes[False]
