# The whole toolchain. `./dev` installs it outside the checkout.
channels: [conda-forge, nodefaults]
dependencies:
  # Build
  - bazel=7.7.1
  - clangxx=22.1
  - compiler-rt=22.1
  - lld=22.1
  - sysroot_linux-64=2.28
  - pkg-config
  # C++ libraries
  - llvmdev=22.1
  - libgrpc=1.78
  - spdlog=1.17
  - gtest=1.17
  - openssl=3
  - cli11=2
  - rapidjson=1.1
  - zstd
  - zlib
  # The Python client and its tests
  - python=3.12
  - numpy=2
  - ml_dtypes
  - grpcio=1.78
  - protobuf
  - pytest
  - grpcurl
  # Linters
  - clang-tools=22.1
  - ruff
  - mypy
  - types-protobuf
  - buildifier
  - buf
  - shellcheck
