#!/usr/bin/env bash
# Writes the fixtures format2_* that ../format_test.go opens.
#
# Usage: write_format2.sh BINARY_DIRECTORY
#
# BINARY_DIRECTORY contains `broker` and `client` from a release that writes data format 2. The
# fixtures stand for that release's data, so do not regenerate them with a later one.
set -euo pipefail

binary_directory=$(realpath "$1")
output_directory=$(dirname "$(realpath "$0")")
work_directory=$(mktemp -d)
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; rm -rf "$work_directory"' EXIT
go build -C "$output_directory" -o "$work_directory/" stalled_subscriber.go
cd "$work_directory"

declare -A grpc_address=([hq]=127.0.0.1:27421 [edge]=127.0.0.1:27422)
declare -A gossip_address=([hq]=127.0.0.1:27941 [edge]=127.0.0.1:27942)
declare -A pid

# run_client BROKER ARGUMENT...
run_client() { "$binary_directory/client" --server "${grpc_address[$1]}" "${@:2}"; }

# start_broker BROKER FLAG... returns once that process reports that it is listening.
start_broker() {
	"$binary_directory/broker" serve --name "$1" --data "$1" --listen "${grpc_address[$1]}" \
		--gossip "${gossip_address[$1]}" --http 127.0.0.1:0 "${@:2}" >"$1.log" 2>&1 &
	pid[$1]=$!
	until sleep 0.1 && kill -0 "${pid[$1]}" && grep -q "gossip.*${gossip_address[$1]}" "$1.log"; do
		kill -0 "${pid[$1]}" || { cat "$1.log" >&2; exit 1; }
	done
}

# publish_at_hq TYPE ARGUMENT...
publish_at_hq() { run_client hq pub "$@" </dev/null; }

start_broker hq
start_broker edge --join "${gossip_address[hq]}"
until run_client hq members | grep -q 'edge  *alive'; do sleep 0.1; done
run_client hq sub report --durable reports --idle 100ms
run_client hq sub track --durable tracks --latest --idle 100ms
run_client edge sub 'outbound.*' --durable inbound --idle 100ms

# A backlog at every priority. A reader acknowledges reports 0, 1 and 2.
priorities=(routine priority immediate flash)
for n in {0..11}; do publish_at_hq report n=$n --priority "${priorities[n < 3 ? 3 : n % 4]}"; done
run_client hq sub report --durable reports --count 3

# Keyed events. Key a has two versions, and key c has a tombstone.
publish_at_hq track id=a n=0 --key id
publish_at_hq track id=b n=1 --key id
publish_at_hq track id=a n=2 --key id
publish_at_hq track id=c n=3 --key id
publish_at_hq track id=c --key id --delete

# A blob file, which only an unsynced write of 1 MiB or more creates. Events for a durable
# subscription are always synced, so these are for an ordinary one, which the test resumes by its ID.
./stalled_subscriber "${grpc_address[hq]}" >subscription_id &
until [[ -s subscription_id ]]; do sleep 0.1; done
{ yes fieldcast || true; } | head -c 500000 >payload
seq -f '{"n":%g}' 0 7 | run_client hq pub image - --payload-file payload
until compgen -G 'hq/blobs/*' >/dev/null; do sleep 0.1; done

# A backlog for a peer that is down. edge crashes, and hq shuts down cleanly. hq has edge's
# subscription to outbound.known, but must retain outbound.new unfiltered.
publish_at_hq outbound.known n=0
until run_client edge subscriptions --json | grep -q '"events":1'; do sleep 0.1; done
kill -KILL "${pid[edge]}"
until run_client hq members | grep -q 'edge  *away'; do sleep 0.1; done
seq -f '{"n":%g}' 1 9 | run_client hq pub outbound.known -
seq -f '{"n":%g}' 10 19 | run_client hq pub outbound.new -
kill -TERM "${pid[hq]}"
wait "${pid[hq]}"

for broker in hq edge; do
	(cd $broker && python3 -m zipfile --create "$output_directory/format2_$broker.zip" ./*)
done
cp subscription_id "$output_directory/format2_subscription_id.txt"
