#!/usr/bin/env bash
# Builds an image for the Dockerfile's BUILD_IMAGE from the Go toolchain on this Linux machine, and prints its name.
# The image contains the project's modules and a warm build cache, so a build with it is fast and needs no network.
set -euo pipefail
cd "$(dirname "$0")/.."

image=fieldcast-build:$({ go version; cat go.mod go.sum deploy/build-image.sh; } | sha256sum | cut -c1-12)
if ! docker image inspect "$image" >/dev/null 2>&1; then
	# Use separate caches, kept between runs, so that the image contains nothing from other projects.
	cache_directory=${XDG_CACHE_HOME:-$HOME/.cache}/fieldcast-build
	mkdir -p "$cache_directory/tmp"
	go mod download
	module_cache=$(go env GOMODCACHE) goroot=$(go env GOROOT)
	export GOPROXY=file://$module_cache/cache/download GOMODCACHE=$cache_directory/mod GOCACHE=$cache_directory/cache
	export GOFLAGS='-modcacherw -buildvcs=false' CGO_ENABLED=0
	go mod download
	go build -trimpath -o /dev/null ./cmd/...

	ln -sfn "$goroot" "$cache_directory/goroot"
	tar -c --dereference --exclude='*_test.go' --exclude=testdata --exclude=goroot/test -C "$cache_directory" goroot mod cache tmp |
		docker import --change 'ENV PATH=/goroot/bin GOMODCACHE=/mod GOCACHE=/cache GOPROXY=off GOTOOLCHAIN=local' - "$image" >/dev/null
	# Remove the images built for an earlier go.sum, which are large and obsolete.
	docker image ls --quiet --filter reference=fieldcast-build --filter "before=$image" | xargs -r docker image rm >/dev/null || true
fi
echo "$image"
