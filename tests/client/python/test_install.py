"""The installed packages, used from outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from gemmd import _core

SOURCE_DIRECTORY = Path(__file__).resolve().parents[3]


def get_output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def install_prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    build_directory = Path(shutil.which("gemmd")).parents[1]
    get_output("cmake", "--install", build_directory, "--prefix", prefix)
    return prefix


def test_external_project_builds_with_installed_library(
    install_prefix, address, tmp_path
):
    project = SOURCE_DIRECTORY / "examples/cpp"
    get_output(
        "cmake", project, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={install_prefix}"
    )
    get_output("cmake", "--build", tmp_path)
    environment = {**os.environ, "GEMMD_SERVER": address}
    assert get_output(tmp_path / "multiply", env=environment) == "22 28\n"
    status = get_output(install_prefix / "bin/gemmctl", "status", env=environment)
    assert "gemmd" in status


def test_installed_headers_compile_as_cxx20(install_prefix):
    include_directory = install_prefix / "include/gemmd"
    headers = sorted(include_directory.rglob("*.h"))
    assert include_directory / "client/cpp/client.h" in headers
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++20", "-pedantic-errors", "-fsyntax-only", "-x", "c++"]
    source = "".join(f'#include "{header}"\n' for header in headers)
    get_output(*compiler, *flags, f"-I{include_directory}", "-", input=source)


def test_configure_error_names_missing_package(tmp_path):
    flags = ["-DGEMMD_CUDA=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_gRPC=ON"]
    command = ["cmake", SOURCE_DIRECTORY, "-B", tmp_path, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "libgrpc++-dev" in result.stderr


def test_extension_neither_requires_nor_exports_libstdcxx_symbols():
    versions = get_output("readelf", "--version-info", _core.__file__)
    assert "GLIBC_" in versions
    assert not re.search("GLIBCXX_|CXXABI_", versions)
    exports = get_output("nm", "--dynamic", "--defined-only", "-j", _core.__file__)
    assert exports.split() == ["PyInit__core"]


def test_extension_works_with_distribution_libstdcxx_preloaded(address):
    library = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libstdc++.so.6")
    assert library.exists()
    script = f"""
import gemmd
client = gemmd.Client({address!r})
print(client.matmul([2.0], [3.0]))
try:
    client.matmul([2.0], "missing")
except gemmd.Error as error:
    print("missing" in str(error))
"""
    environment = {**os.environ, "LD_PRELOAD": str(library)}
    assert get_output(sys.executable, "-c", script, env=environment) == "6.0\nTrue\n"


@pytest.mark.slow
def test_pip_installs_from_git_url(address, tmp_path):
    get_output(sys.executable, "-m", "venv", tmp_path)
    url = f"git+{SOURCE_DIRECTORY.as_uri()}"
    get_output(tmp_path / "bin/pip", "install", url, cwd=tmp_path)
    script = f"import gemmd; print(gemmd.Client({address!r}).matmul([2.0], [3.0]))"
    assert get_output(tmp_path / "bin/python", "-c", script, cwd=tmp_path) == "6.0\n"


@pytest.mark.slow
def test_wheel_bundles_its_libraries_and_their_licenses(address, tmp_path):
    get_output(SOURCE_DIRECTORY / "client/python/build_wheel.sh")
    get_output(sys.executable, "-m", "venv", tmp_path)
    tag = f"cp{sys.version_info.major}{sys.version_info.minor}-manylinux"
    wheels = SOURCE_DIRECTORY.glob(f"build-wheel/*{tag}*.whl")
    get_output(tmp_path / "bin/pip", "install", *wheels)
    script = f"""
import gemmd, ssl
assert gemmd.Client({address!r}).matmul([2.0], [3.0]) == 6
print(open("/proc/self/maps").read())
"""
    maps = get_output(tmp_path / "bin/python", "-c", script, cwd=tmp_path).split()
    library_paths = [x for x in maps if re.search("lib(grpc|absl|protobuf)", x)]
    assert library_paths
    assert all(path.startswith(str(tmp_path)) for path in library_paths)

    (package,) = tmp_path.glob("lib/*/site-packages/gemmd")
    (license_directory,) = package.parent.glob("gemmd-*.dist-info/licenses")
    for library in (package / "lib").iterdir():
        library_name = re.split("[-._]", library.name)[1]
        assert any((license_directory / library_name).iterdir())
