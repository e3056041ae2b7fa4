#!/usr/bin/env bash
# Checks that the committed code installs from a git URL, outside the checkout, and that it builds for arm64.
# A local repository replaces the URL and the module cache replaces the proxy, so nothing is downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."

module=$(go list -m)
temp_directory=$(mktemp -d)
# A unique version, so that remove_test_files can delete it from the module cache.
version=v0.0.1-install.$$
module_cache=$(go env GOMODCACHE)
remove_test_files() {
	chmod -R u+w "$module_cache/$module@$version" 2>/dev/null || true
	rm -rf "$temp_directory" "$module_cache/$module@$version" "$module_cache/cache/download/$module/@v/$version".* \
		"$module_cache/cache/vcs/$(printf 'git3:https://%s' "$module" | sha256sum | cut -d' ' -f1)"{,.info,.lock}
}
trap remove_test_files EXIT

go mod download
git init --quiet --bare --initial-branch main "$temp_directory/origin"
git -C "$temp_directory/origin" fetch --quiet --update-shallow "$PWD" HEAD:refs/heads/main
git -C "$temp_directory/origin" tag "$version" main
git config --file "$temp_directory/gitconfig" "url.file://$temp_directory/origin.insteadOf" "https://$module"
(
	cd "$temp_directory"
	export GIT_CONFIG_GLOBAL=$temp_directory/gitconfig GIT_ALLOW_PROTOCOL=file GOBIN=$temp_directory/bin
	GOPROXY=file://$module_cache/cache/download GONOPROXY=$module GOSUMDB=off go install "$module/cmd/broker@$version" "$module/cmd/client@$version"
)
for command in broker client; do
	[[ $("$temp_directory/bin/$command" --version) == *"$version"* ]] || { echo "FAIL: the installed $command is not $version" >&2; exit 1; }
done
echo "ok: go install"

CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build -trimpath -o "$temp_directory/arm64/" ./cmd/...
echo "ok: arm64"
