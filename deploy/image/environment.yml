# The image's build dependencies. Debian's and Ubuntu's gRPC lack security fixes,
# so a daemon that is exposed to a network links the current release.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - cli11
  - cmake>=4.4
  - cuda-nvcc
  - cuda-version=13.0 # Runs on driver 580 and later.
  - gmock
  - gperftools
  - gtest
  - gxx # Resolves to the newest release that cuda-nvcc accepts.
  - libgrpc>=1.83
  - libhwy
  - libmicrohttpd
  - ninja
  - nlohmann_json
  - openblas
  - openssl
  - patchelf
  - pkg-config
  - prometheus-cpp
  - spdlog
  - sysroot_linux-64=2.28
  - xxhash
  - zlib
