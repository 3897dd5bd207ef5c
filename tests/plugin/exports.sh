#!/usr/bin/env bash
# A plugin exports its one symbol, and needs neither gRPC nor protobuf: a second copy crashes TensorFlow.
set -euo pipefail

exported=$(nm --dynamic --defined-only --format=just-symbols "$1")
[[ $exported == dtf_plugin_v1 ]] || { echo "$1 exports: $exported" && exit 1; }
needed=$(ldd "$1")
if grep -E 'grpc|protobuf' <<<"$needed"; then
    exit 1
fi
