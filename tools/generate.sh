#!/usr/bin/env bash
# Regenerates the Go code of every .proto file, in place or under the absolute path in $1.
# Needs protoc (Debian: protobuf-compiler, libprotobuf-dev).
set -euo pipefail
cd "$(dirname "$0")/.."
module=github.com/fieldcast/fieldcast
output_directory=${1:-.}

protoc --proto_path=proto \
  --plugin=protoc-gen-go="$(go -C tools tool -n protoc-gen-go)" \
  --plugin=protoc-gen-go-grpc="$(go -C tools tool -n protoc-gen-go-grpc)" \
  --go_out="$output_directory" --go_opt=module=$module \
  --go-grpc_out="$output_directory" --go-grpc_opt=module=$module \
  $(find proto -name '*.proto' | sort)

# generate_vtproto FEATURES ARGUMENT... adds vtprotobuf's methods, which use no reflection.
# Read the doc of package internal/apicodec before calling them on another message.
generate_vtproto() {
  protoc --proto_path=proto \
    --plugin=protoc-gen-go-vtproto="$(go -C tools tool -n protoc-gen-go-vtproto)" \
    --go-vtproto_out="$output_directory" --go-vtproto_opt="module=$module,features=$1" "${@:2}"
}

# packed.proto and the files that it imports. ordered.proto needs unmarshal_unsafe for event.proto's Value.
generate_vtproto size+marshal+unmarshal proto/fieldcast/v1/{packed,subscription,explain}.proto
generate_vtproto size+marshal+unmarshal+unmarshal_unsafe proto/fieldcast/v1/event.proto

# With the pool feature, decoding an Event reuses the messages in the spare capacity of its attributes.
ordered=$module/internal/apicodec/orderedpb
generate_vtproto size+marshal+unmarshal_unsafe+pool \
  --go-vtproto_opt="pool=$ordered.Event" proto/fieldcast/ordered/v1/ordered.proto
