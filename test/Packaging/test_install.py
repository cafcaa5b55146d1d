"""An installation that has been moved, as other projects see it."""

import re
import shlex
import shutil
import subprocess

import pytest
from hosting import BUILD, GRADIENTS, INPUTS, ROOT, configure, failure_of, has_own_llvm, output_of

CLANG = shutil.which("clang++-22") or shutil.which("clang++")


def install(folder, *options):
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first", *options)
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    yield install(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libnormfuse_runtime.so")).parent


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    shutil.copytree(ROOT / "examples/project", folder / "the source")
    output_of(*configure(folder / "the source", folder / "out", prefix))
    output_of("cmake", "--build", folder / "out")
    return folder / "out"


def test_a_project_compiles_once_and_serves_from_threads(project):
    assert output_of(project / "server").splitlines() == [
        "refused: x is 2x100xf32, but the kernel was compiled for ?x256xf32",
        "200 of 200 right; programs compiled: 1 at the start, 0 while serving",
    ]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_project_runs_the_bundle_of_its_build(project, device):
    assert output_of(project / "typed", device) == GRADIENTS


def test_a_host_of_bundles_loads_the_small_runtime_alone(project, libraries):
    loaded = output_of("ldd", project / "typed")
    assert f"{libraries}/libnormfuse_runtime.so" in loaded
    assert not re.search("LLVM|MLIR|libnormfuse_jit|libcuda", loaded)
    runtime = libraries / "libnormfuse_runtime.so"
    assert runtime.stat().st_size < 2_000_000
    assert not re.search("llvm::|mlir::", output_of("nm", "--demangle", runtime))


def test_a_bundle_follows_its_source(project):
    assert "no work to do" in output_of("cmake", "--build", project)
    (project.parent / "the source/norms.fuse").touch()
    assert "norms.nfb" in output_of("cmake", "--build", project, "--", "-n")


def test_nothing_refers_to_the_checkout(prefix):
    for file in prefix.rglob("*"):
        if file.suffix in (".cmake", ".pc"):
            assert str(ROOT) not in file.read_text(), file
        elif file.suffix == ".so" or file.parent.name == "bin":
            loaded = output_of("ldd", file)
            assert str(BUILD) not in loaded and "not found" not in loaded, file
            assert not (has_own_llvm() and re.search("libLLVM|libMLIR", loaded)), file


def build_with_pkg_config(source, modules, libraries, program):
    flags = output_of(
        "pkg-config", "--cflags", "--libs", *modules, PKG_CONFIG_PATH=libraries / "pkgconfig"
    )
    rpath = f"-Wl,-rpath,{libraries}"
    output_of("c++", "-std=c++20", source, *shlex.split(flags), rpath, "-o", program)
    return program


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
class TestPkgConfig:
    def test_every_library_shares_one_runtime(self, libraries, tmp_path):
        modules = ["normfuse-jit", "normfuse-operators"]
        host = build_with_pkg_config(INPUTS / "together.cpp", modules, libraries, tmp_path / "host")
        assert output_of(host) == "threads: 3\ntwice: 2 4\nerror: x is null\n"

    def test_a_tape_needs_no_compiler(self, project, libraries, tmp_path):
        modules = ["normfuse-ready-made"]
        host = build_with_pkg_config(INPUTS / "tape.cpp", modules, libraries, tmp_path / "host")
        assert output_of(host, project / "norms.normfuse/norms.nfb") == "0.6325 1.2649\n"
        assert not re.search("LLVM|MLIR|libnormfuse_jit", output_of("ldd", host))


def functions_of(*files, options=()):
    listed = output_of("nm", "--defined-only", "--portability", *options, *files)
    return set(re.findall(r"^(\S+) T", listed, re.MULTILINE))


@pytest.mark.skipif(not CLANG, reason="needs Clang")
def test_the_headers_and_the_exported_functions_match(prefix, libraries):
    includes = "".join(f'#include "{header}"\n' for header in prefix.rglob("*.h"))
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=nf"]
    command = [CLANG, "-std=c++20", "-fsyntax-only", f"-I{prefix}/include", *dump, "-xc++", "-"]
    tree = subprocess.run(command, input=includes.encode(), capture_output=True, check=True).stdout
    declared = {name.decode() for name in re.findall(rb'"mangledName": "(\w+)"', tree)}

    def plain(names):
        """A constructor or a destructor has several symbols."""
        return {re.sub(r"([CD])[012]E", r"\g<1>1E", name) for name in names}

    public = set()
    for library in libraries.glob("*.so"):
        exported = functions_of(library, options=["--dynamic"])
        everything = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
        assert len(exported) == sum(" A " not in line for line in everything), library
        assert all(re.match("nf_|_ZNK?2nf", name) for name in exported), library
        public |= {name.split("@")[0] for name in exported if "_PRIVATE_" not in name}
    assert sorted(plain(public) - plain(declared)) == []

    defined = functions_of(*(BUILD / "lib").glob("libNF*.a"))
    callable_without_mlir = {name for name in declared & defined if "4mlir" not in name}
    assert len(callable_without_mlir) > 200
    assert sorted(callable_without_mlir - public) == []


@pytest.fixture(scope="module")
def runtime_alone(tmp_path_factory):
    return install(tmp_path_factory.mktemp("runtime"), "--component=runtime")


def write_project(folder, text):
    header = "cmake_minimum_required(VERSION 3.25)\nproject(host LANGUAGES CXX)\n"
    (folder / "CMakeLists.txt").write_text(header + text)


RMS = 'SOURCE normfuse.library SIGNATURES "llama_rms_norm x=?x8xf32 w=8xf32"'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("find_package(normfuse REQUIRED COMPONENTS jit)", "'jit' is not installed"),
        (f"find_package(normfuse)\nnormfuse_add_bundle(k {RMS})", "Set NORMFUSE_COMMAND"),
        ("find_package(normfuse)\nnormfuse_add_bundle(k SOURCE k.fuse)", "SIGNATURES are required"),
        (f"find_package(normfuse)\nnormfuse_add_bundle(k {RMS} TARGETS sm_90)", "not sm_90"),
    ],
    ids=["component", "command", "arguments", "target"],
)
def test_a_project_is_told_what_is_missing(runtime_alone, tmp_path, text, message):
    write_project(tmp_path, text)
    assert message in failure_of(*configure(tmp_path, tmp_path / "out", runtime_alone))


def test_the_include_path_needs_no_file_sets(runtime_alone):
    exports = "".join(path.read_text() for path in runtime_alone.rglob("*.cmake"))
    assert 'INTERFACE_INCLUDE_DIRECTORIES "${_IMPORT_PREFIX}/include"' in exports


def test_the_runtime_alone_makes_bundles_with_another_command(runtime_alone, prefix, tmp_path):
    write_project(tmp_path, f"find_package(normfuse)\nnormfuse_add_bundle(My-Kernels {RMS})")
    command = f"-DNORMFUSE_COMMAND={prefix}/bin/normfuse"
    output_of(*configure(tmp_path, tmp_path / "out", runtime_alone, command))
    output_of("cmake", "--build", tmp_path / "out")
    assert "my_kernels_llama_rms_norm" in functions_of(tmp_path / "out/libMy-Kernels.a")


def test_only_the_cxx_target_raises_a_hosts_standard(runtime_alone, tmp_path):
    (tmp_path / "old.cpp").write_text(
        "#include <normfuse/Runtime/CAPI.h>\n"
        'static_assert(__cplusplus == 201402L, "");\n'
        "int main() { return *nf_last_error(); }\n"
    )
    (tmp_path / "new.cpp").write_text(
        "#include <normfuse/Runtime/Bundle.h>\n"
        'int main() { return nf::Bundle::deserialize("").status().ok(); }\n'
    )
    lines = ["set(CMAKE_CXX_STANDARD 14)", "find_package(normfuse REQUIRED)"]
    for name, library in {"old": "runtime", "new": "runtime_cxx"}.items():
        lines.append(f"add_executable({name} {name}.cpp)")
        lines.append(f"target_link_libraries({name} normfuse::{library})")
    write_project(tmp_path, "\n".join(lines))
    output_of(*configure(tmp_path, tmp_path / "out", runtime_alone))
    output_of("cmake", "--build", tmp_path / "out")
    assert output_of(tmp_path / "out/old") == output_of(tmp_path / "out/new") == ""
