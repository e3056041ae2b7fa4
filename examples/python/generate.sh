#!/usr/bin/env bash
# Generates the package fieldcast.v1 beside the examples, or in the directory $1.
# Debian: apt install protobuf-compiler protobuf-compiler-grpc libprotobuf-dev
set -euo pipefail
script_directory=$(dirname "$0")
output_directory=${1:-$script_directory}
protoc --proto_path="$script_directory/../../proto" --python_out="$output_directory" --pyi_out="$output_directory" \
  --plugin=protoc-gen-grpc="$(command -v grpc_python_plugin)" --grpc_out="$output_directory" \
  fieldcast/v1/{admin,event,explain,packed,plain,service,subscription}.proto
