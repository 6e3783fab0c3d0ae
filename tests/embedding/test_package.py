"""The three ways to depend on Repage, and what its library promises to the program that loads it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

CONSUMERS = Path(__file__).parent / "consumers"
ROOT = CONSUMERS.parents[2]
VERSION = re.search('^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)[1]
STRICT_C99 = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


@pytest.fixture(scope="module")
def run_plain(run, child_environment):
    """Runs a build of plain.c, checks what every build must print, and returns the facts by name."""

    def run_plain(program):
        facts = dict(line.split(" ", 1) for line in run(program, env=child_environment()).splitlines())
        assert (facts["version"], facts["live"], facts["intact"]) == (VERSION, f"{3 << 20} {3 << 20}", "5")
        return facts

    return run_plain


@pytest.fixture(scope="module")
def build_plain(run, library, tmp_path_factory):
    def build(*flags):
        environment = {**os.environ, "PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
        found = shlex.split(run("pkg-config", "--cflags", "--libs", f"repage = {VERSION}", env=environment))
        program = tmp_path_factory.mktemp("plain") / "plain"
        rpath = f"-Wl,-rpath,{library.parent}"
        run(*STRICT_C99, *flags, CONSUMERS / "plain.c", *found, rpath, "-ldl", "-o", program)
        return program

    return build


@pytest.fixture(scope="module")
def metrics_program(build_project):
    return build_project(CONSUMERS / "find_package") / "metrics"


def test_the_package_holds_only_what_a_native_program_needs(prefix, library):
    assert {path.name for path in prefix.iterdir()} == {
        "include",
        library.relative_to(prefix).parts[0],
        "share",
    }
    for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert str(ROOT) not in path.read_text()


def test_pkg_config_builds_a_c99_program_that_keeps_its_own_malloc(build_plain, run_plain):
    facts = run_plain(build_plain())
    assert Path(facts["malloc"]).name == Path(facts["free"]).name == "libc.so.6"
    assert Path(facts["_Znwm"]).name.startswith("libstdc++")


@pytest.mark.parametrize("compiler", [["cc", "-xc"], ["c++", "-xc++"]], ids=["c", "c++"])
def test_the_headers_need_no_cuda_header(run, prefix, compiler):
    header = prefix / "include/repage" / ("repage.h" if compiler[0] == "cc" else "repage.hpp")
    used = run(*compiler, "-M", f"-I{prefix / 'include'}", header)
    assert "stddef.h" in used
    assert "cuda" not in used.replace(str(prefix.parent), "")


def write_header(prefix, folder, *edits):
    text = (prefix / "include/repage/repage.h").read_text()
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text)
        assert count, pattern
    (folder / "repage").mkdir()
    (folder / "repage/repage.h").write_text(text)
    return f"-I{folder}"


def test_a_program_built_with_shorter_structs_works(prefix, build_plain, run_plain, tmp_path):
    last_fields = {
        "repage_options": "int device;",
        "repage_request": r"repage_pool\* pool;",
        "repage_pool_options": r"const char\* name;",
        "repage_stats": "uint64_t live_bytes;",
        "repage_pool_stats": "uint64_t live_bytes;",
    }
    edits = [(rf"(struct {name} {{[^}}]*?{field})[^}}]*", r"\1") for name, field in last_fields.items()]
    assert run_plain(build_plain(write_header(prefix, tmp_path, *edits)))["intact"] == "5"


def test_a_program_built_with_longer_structs_works_until_it_uses_a_new_field(
    prefix, build_plain, run_plain, tmp_path
):
    include = write_header(prefix, tmp_path, (r"(size_t struct_size;[^}]*)", r"\1uint64_t future;"))
    facts = run_plain(build_plain(include, "-DNEWER_HEADER"))
    assert facts["unknown"] == "0"
    assert facts["new-feature"] == "unsupported"


def test_the_library_exports_exactly_the_functions_of_its_headers(run, prefix, library):
    symbols = [line.split() for line in run("nm", "-D", "--defined-only", library).splitlines()]
    exported = {name.partition("@")[0] for _, kind, name in symbols if kind != "A"}  # A: a version's own name
    headers = "".join(header.read_text() for header in (prefix / "include/repage").glob("*.h"))
    assert exported == set(re.findall(r"^REPAGE_API [^(]*\b(repage_\w+)\(", headers, re.M))


def test_the_library_has_a_soversion_and_needs_only_the_c_and_cpp_runtimes(run, library):
    dynamic = run("readelf", "--dynamic", library)
    soname = re.search(r"\(SONAME\).*\[(.*)\]", dynamic)[1]
    assert re.fullmatch(r"librepage\.so\.\d+", soname)
    assert library.with_name(soname).resolve() == library.resolve()
    needed = set(re.findall(r"\(NEEDED\).*\[(?!ld-linux)(.*?)\.so", dynamic))
    assert {"libc"} <= needed <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "libstdc++"}


def test_find_package_builds_a_program_whose_metrics_prometheus_can_read(
    run, metrics_program, child_environment
):
    names = ["plain", 'quote " and \\ slash\\', '"} 1', "模型 é 🙂", " a, b=c # HELP ", "\\n"]
    families = list(text_string_to_metric_families(run(metrics_program, *names, env=child_environment())))
    assert len({family.name for family in families}) == len(families)
    for family in families:
        assert family.name.startswith("repage_")
        assert family.type in ("counter", "gauge")
        assert family.documentation
    samples = {family.name: family.samples for family in families}
    pools = {sample.labels["pool"]: sample.value for sample in samples["repage_pool_live_bytes"]}
    assert pools == {name: 512 * number for number, name in enumerate(names, start=1)}
    assert [sample.value for sample in samples["repage_live_bytes"]] == [sum(pools.values())]
    assert [sample.value for sample in samples["repage_allocations"]] == [len(names)]


def test_a_program_with_no_device_gets_an_error_to_print(metrics_program, child_environment):
    done = subprocess.run(metrics_program, env=child_environment(devices=0), capture_output=True, text=True)
    assert done.returncode == 1
    assert "CUDA_ERROR_NO_DEVICE" in done.stderr


@pytest.fixture(scope="module")
def build_from_source(run, cuda_headers, tmp_path_factory):
    """Builds without GoogleTest, unoptimised. With ccache, the second build costs little."""
    launcher = shutil.which("ccache") or ""

    def build(source, *definitions):
        folder = tmp_path_factory.mktemp("source")
        absent = ["-DCMAKE_FIND_ROOT_PATH=/nonexistent"]
        absent += [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")]
        given = [f"-DREPAGE_CUDA_INCLUDE_DIR={cuda_headers}", f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}"]
        run("cmake", "-S", source, "-B", folder, *absent, *given, *definitions)
        return folder, run("cmake", "--build", folder, "--verbose")

    return build


def test_it_builds_with_no_other_library_installed(run, build_from_source, run_plain):
    folder, _ = build_from_source(ROOT, "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=None")
    run("cmake", "--install", folder, "--prefix", folder / "prefix")
    built = next(folder.glob("prefix/**/librepage.so"))
    link = [built, f"-Wl,-rpath,{built.parent}", "-ldl"]
    run(*STRICT_C99, f"-I{folder}/prefix/include", CONSUMERS / "plain.c", *link, "-o", folder / "plain")
    run_plain(folder / "plain")


def test_add_subdirectory_leaves_the_parent_as_it_was(run, build_from_source, run_plain):
    folder, commands = build_from_source(CONSUMERS / "add_subdirectory")
    run_plain(folder / "plain")
    compile_plain = next(line for line in commands.splitlines() if re.search(r" -c \S*plain\.c", line))
    assert not re.findall(r" -(?:W|f|O|D|std|isystem)\S*", compile_plain)
    assert re.findall(r" -I(\S+)", compile_plain) == [str(ROOT / "include")]
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (folder / "CMakeCache.txt").read_text(), re.M))
    assert (cache["BUILD_TESTING"], cache["CMAKE_BUILD_TYPE"]) == ("ON", "")
    assert not (folder / "compile_commands.json").exists()

    # Configured again, Repage meets the parent's BUILD_TESTING=ON, which is not meant for it.
    run("cmake", "-U", "REPAGE_SIMULATOR", folder)
    tests = json.loads(run("ctest", "--test-dir", folder, "--show-only=json-v1"))["tests"]
    assert [test["name"] for test in tests] == ["plain"]
    assert not {"bench", "simulator", "tests"} & {path.name for path in (folder / "repage").iterdir()}
