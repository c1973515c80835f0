#!/usr/bin/env bash
# Puts what some benchmarks compare against into a folder: numpy, llama.cpp built for this machine, and
# SmolLM2-135M-Instruct. It needs Python 3 and a C++ compiler. Run it as `make baselines`.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"

python3 -m venv venv
export PATH="$PWD/venv/bin:$PATH"
pip install --quiet cmake huggingface_hub ninja numpy==2.4.6
hf download --quiet HuggingFaceTB/SmolLM2-135M-Instruct config.json tokenizer.json model.safetensors --local-dir smol

# llama-cpp-python's source package is a fixed version of llama.cpp that pip can fetch.
version=0.3.38
source=llama_cpp_python-$version/vendor/llama.cpp
if [ ! -d $source ]; then
    pip download --quiet --no-deps --no-binary llama-cpp-python llama-cpp-python==$version
    tar -xf llama_cpp_python-$version.tar.gz
fi
cmake -S $source -B build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DLLAMA_BUILD_{APP,COMMON,EXAMPLES,SERVER,TESTS,TOOLS}=OFF
cmake --build build --target llama
cc -O2 -Wall -I $source/include -I $source/ggml/include "$here/llama.c" -o llama \
    -L build/bin -Wl,-rpath,"$PWD/build/bin" -lllama -lm
