"""The installed tree, as a C++ project sees it."""

import io
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import convnet
from building import ROOT, assert_needs_no_nvidia_library, build, run

COMPILER = [os.environ.get("CXX", "c++"), "-std=c++20", "-xc++"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, so that no path in it can be an absolute one."""
    cuda = "ON" if shutil.which("nvcc") else "OFF"
    folder = tmp_path_factory.mktemp("package")
    built = build(f"cuda-{cuda.lower()}", CUDA=cuda, PYTHON="OFF", TESTS="OFF")
    run("cmake", "--install", built, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix):
    source = shutil.copytree(ROOT / "examples", prefix.parent / "examples")
    run("cmake", "-S", source, "-B", source / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    commands = run("cmake", "--build", source / "build", "--verbose")
    assert not re.search(r"nvcc|(-I|-isystem )\S*cuda[^/ ]*/", commands.replace(str(prefix.parent), ""))
    return source / "build"


def global_names(header, include):
    """What the project's own text in this header declares outside the project's namespaces, macros included."""
    own, is_own = [], False
    for line in run(*COMPILER, "-E", "-dD", "-I", include, header).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            is_own = marker[1].startswith(str(include))
        elif is_own:
            own.append(line)
    names = [line.split()[1] for line in own if re.match("#define (?!NVMATRIX_)", line)]
    code = re.sub(r"\"(\\.|[^\"\\])*\"|'(\\.|[^'\\])'", "", " ".join(line for line in own if not line.startswith("#")))
    while (shorter := re.sub(r"\{[^{}]*}", "@", code)) != code:
        code = shorter
    return names + re.findall(r"\w+", re.sub(r"namespace (nvmatrix|cudaconv|convnet)(::\w+)* @", "", code))


def test_the_search_for_global_names_finds_them(tmp_path):
    text = "#include <vector>\n#define MAX 1\nnamespace convnet { struct A {}; }\nusing convnet::A;\nvoid f() {}\n"
    (tmp_path / "bad.h").write_text(text)
    assert global_names(tmp_path / "bad.h", tmp_path) == ["MAX", "using", "convnet", "A", "void", "f"]


def test_each_header_compiles_alone_and_keeps_to_its_namespace(prefix):
    include = prefix / "include"
    headers = sorted(include.rglob("*.h"))
    assert {header.relative_to(include).parts[0] for header in headers} == {"nvmatrix", "cudaconv", "convnet"}

    def check(header):
        run(*COMPILER, "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-I", include, "-include", header, os.devnull)
        assert global_names(header, include) == [], header
        assert not re.search(r"#include <cu(da|blas)", header.read_text()), header

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(check, headers))


def test_the_lower_libraries_link_by_themselves(prefix):
    Path("CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(user LANGUAGES CXX)
        find_package(convnet REQUIRED)
        foreach(library nvmatrix cudaconv)
          add_executable(with_${library} ${library}.cpp)
          target_link_libraries(with_${library} PRIVATE convnet::${library})
        endforeach()""")
    program = """
        #include <nvmatrix/elementwise.h>
        #include <nvmatrix/reduce.h>
        #include <cudaconv/neuron.h>
        #include <iostream>
        int main() {
          nvmatrix::Context context(nvmatrix::Device::parse("auto"));
          const nvmatrix::NVMatrix x(2, 3, nvmatrix::DType::kFloat32, context.device());
          fill(context, x, -2);
          %s;
          std::cout << reduce_all(context, nvmatrix::Reduction::kSum, x);
        }"""
    Path("nvmatrix.cpp").write_text(program % "")
    Path("cudaconv.cpp").write_text(
        program % "cudaconv::neuron_forward(context, {cudaconv::Neuron::Kind::kSquare}, x, x)"
    )
    run("cmake", "-S", ".", "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert [run("build/with_nvmatrix"), run("build/with_cudaconv")] == ["-12", "24"]


def test_the_examples_train_and_predict_as_python_does(prefix, examples):
    random = np.random.default_rng(0)
    colours = random.integers(30, 225, (10, 3, 1))
    for name in [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]:
        labels = random.integers(10, size=256)
        images = (colours[labels] + random.integers(-30, 30, (256, 3, 1024))).astype(np.uint8).reshape(256, -1)
        Path(name).write_bytes(np.column_stack([labels.astype(np.uint8), images]).tobytes())
    Path("images.raw").write_bytes(images[:20].tobytes())
    blas = {"CONVNET_BLAS": convnet._core.blas_file()}

    log = run(examples / "train_cifar", prefix / "share/convnet/nets/cifar10-11pct.cfg", ".", 4, "model", **blas)
    errors = [float(error) for error in re.findall(r"test error (\S+)", log)]
    net = convnet.load("model")
    assert len(errors) == 4
    assert errors[-1] < 0.5
    assert errors[-1] == pytest.approx(net.evaluate([images, labels])["logprob"][1], abs=1e-6)

    with Path("model").open("rb") as model:
        from_memory = run(examples / "predict", "-", "images.raw", stdin=model, **blas)
    assert run(examples / "predict", "model", "images.raw", **blas) == from_memory
    np.testing.assert_array_equal(np.loadtxt(io.StringIO(from_memory), np.float32), net.predict(images[:20]))
    assert_needs_no_nvidia_library(examples / "predict")


def test_a_program_written_against_the_release_builds_and_runs_as_it_did(prefix):
    release = ROOT / "tests" / "release" / "0.1.0"
    run("cmake", "-S", release, "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    # Six digits of float64, which no BLAS changes.
    assert run("build/program", CONVNET_BLAS=convnet._core.blas_file()) == (release / "program.txt").read_text()
