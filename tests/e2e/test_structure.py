"""The checks of `make structure`, on a copy of the tree with one violation planted."""

import shutil
import subprocess

import pytest
import structure
import tool


@pytest.fixture
def tree(tmp_path):
    for folder in "user", "bpf":
        shutil.copytree(tool.ROOT / folder, tmp_path / folder)
    return tmp_path


@pytest.fixture(scope="module")
def known():
    """Those of the tree itself are for `make lint` to report."""
    return set(structure.violations(tool.ROOT))


def plant(tree, name, text):
    path = tree / "user" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"/* Planted. */\n{text}\n")


@pytest.mark.parametrize(
    ("folder", "text", "complaint"),
    [
        ("base", '#include "model/row.h"', "base may not include model/row.h"),
        ("model", '#include "../proc/maps.h"', "model may not include proc/maps.h"),
        ("model", "# include <proc/maps.h>", "model may not include proc/maps.h"),
        ("model", '#include "user/proc/maps.h"', "model may not include proc/maps.h"),
        ("proc", '#include "discovery/process.h"', "may not include proc/discovery/process.h"),
        ("elf", '#include "bpf/shared.h"', "elf may not include bpf/shared.h"),
        ("trace", '#include "backends/nccl/watch.h"', "may not include backends/nccl/watch.h"),
        ("backends/hpx", '#include "backends/nccl/plan.h"', "may not include backends/nccl"),
        ("commands", '#include "trace/engine.h"', "commands may not include trace/engine.h"),
        ("trace", "/* For ROCm. */", "ROCm"),
        ("model", "int has_rocm;", "ROCm"),
        ("trace", 'int fd = open("/proc", 0);', "only user/proc"),
        ("views", 'char *path = xasprintf("%s/proc/%d/stat", root, pid);', "only user/proc"),
        ("views", "struct row {\n\tint a;\n};", "the tag row is also defined"),
        ("views", "union __attribute__((packed)) row { int a; };", "the tag row is also defined"),
        ("records", "#include <jansson.h>", "jansson"),
        ("base", "void *p = tsearch(a, b, c);", "tsearch"),
        ("base", "int e = hsearch_r(a, b, c, d);", "hsearch_r"),
    ],
)
def test_a_violation_is_named_with_its_line(tree, known, folder, text, complaint):
    plant(tree, f"{folder}/planted.c", text)
    (found,) = set(structure.violations(tree)) - known
    assert found.startswith(f"user/{folder}/planted.c:2: ") and complaint in found


def test_what_only_looks_like_one_passes(tree, known):
    text = """/* #include "trace/engine.h", "/proc/1", tsearch(), struct row { */
        struct row;
        const char quote = '"', *advice = "mount /proc first", *example = "struct row {";
        void *found = bsearch(&(struct row){ 0 }, "/process", 1, 1, compare);"""
    plant(tree, "model/planted.c", text)
    assert set(structure.violations(tree)) == known


def test_a_new_folder_needs_a_place_in_the_table(tree, known):
    plant(tree, "backends/planted/backend.c", "")
    (found,) = set(structure.violations(tree)) - known
    assert "MAY_INCLUDE" in found


def test_an_exception_that_is_not_used_must_go(monkeypatch, known):
    monkeypatch.setitem(structure.EXCEPTIONS, ("base", "model/row.h"), "planted")
    (found,) = set(structure.violations(tool.ROOT)) - known
    assert "drop the exception" in found


def test_the_table_has_no_cycle_and_only_commands_and_the_recorder_stand_above_backends():
    below = {"bpf"}
    for folder, allowed in structure.MAY_INCLUDE.items():
        extra = [header for owner, header in structure.EXCEPTIONS if owner == folder]
        used = {*allowed.split(), *(header.rpartition("/")[0] for header in extra)}
        assert used <= below, folder
        if not folder.startswith(("backends", "recorder", "commands")):
            assert not any(name.startswith("backends") for name in used), folder
        below.add(folder)


@pytest.mark.parametrize(
    "text",
    ['#include "base/base.h"\nenum { MAX_TAGS = 9 };', "extern struct row rows[2];"],
    ids=["clashes", "needs-another"],
)
def test_a_bad_header_does_not_compile(tree, text):
    (tree / "scripts").mkdir()
    for name in "Makefile", "scripts/rules.mk":
        shutil.copy(tool.ROOT / name, tree / name)
    plant(tree, "views/planted.h", text)
    headers = "HEADERS=user/model/row.h user/views/planted.h"
    command = ["make", "-C", tree, "headers", headers, "GENERATED=", "BUILD=build"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "planted.h:" in done.stderr, done.stderr
    plant(tree, "views/planted.h", "enum { PLANTED };")
    subprocess.run(command, check=True, capture_output=True)
