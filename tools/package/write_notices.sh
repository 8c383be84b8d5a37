#!/bin/bash
# Prints the licences of the statically linked libraries, except Boost and GCC's runtime, whose
# licences require no notice.
set -euo pipefail
for package in libcapnp-dev libcli11-dev libfmt-dev libncurses-dev libsodium-dev libspdlog-dev \
  libtomlplusplus-dev; do
  printf '\n==== %s\n\n' "${package%-dev}"
  cat "/usr/share/doc/$package/copyright"
done
