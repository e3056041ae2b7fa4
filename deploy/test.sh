#!/usr/bin/env bash
# Builds the Dockerfile, starts docker-compose.yml, injects a partition, a crash and restarts, and checks that
# every event still arrives once and in order. It pulls no image and leaves only the build image behind.
# COMPOSE="docker compose" selects Compose v2 or later.
set -euo pipefail
cd "$(dirname "$0")/.."

export COMPOSE_PROJECT_NAME=fieldcast-test-$$ GRPC_PORT='' HTTP_PORT='' # an empty port selects an unused one
export IMAGE=$COMPOSE_PROJECT_NAME
brokers=(hq1 hq2 port1 port2 field1)
subscriber_brokers=(hq2 port2 field1)
temp_directory=$(mktemp -d)
declare -A container_ids # by service name
published_count=0

run_compose() { ${COMPOSE:-docker-compose} "$@"; }
log_step() { echo "[${SECONDS}s] $*"; }
fail_test() { echo "FAIL: $*" >&2; exit 1; }

remove_test_resources() {
	local status=$?
	((status == 0)) || run_compose logs --no-color --tail 30 >&2 || true
	run_compose down --volumes --timeout 1 >/dev/null 2>&1 || true
	docker image rm "$IMAGE" >/dev/null 2>&1 || true
	docker image prune --force --filter label=fieldcast.stage=build >/dev/null || true
	rm -rf "$temp_directory"
	exit "$status"
}
trap remove_test_resources EXIT
trap 'exit 1' INT TERM

# wait_until DESCRIPTION COMMAND... retries COMMAND until it succeeds, for at most 90 s.
wait_until() {
	local description=$1 deadline=$((SECONDS + 90))
	shift
	until "$@" >"$temp_directory/last_output" 2>&1; do
		((SECONDS < deadline)) || fail_test "timed out waiting until $description: $(cat "$temp_directory/last_output")"
		sleep 0.3
	done
}

# run_client BROKER ARGUMENTS... runs the client inside a broker's container, which works while that container is partitioned.
run_client() { timeout 90 docker exec -i "${container_ids[$1]}" client "${@:2}"; }
is_healthy() { docker exec "${container_ids[$1]}" broker health; }
# has_alive_members BROKER COUNT succeeds if BROKER lists exactly COUNT members as alive.
has_alive_members() { [[ $(run_client "$1" members --json </dev/null | grep -c '"alive"') == "$2" ]]; }
is_operator_rejected() { [[ $("$temp_directory/client" --server "$(docker port "${container_ids[hq1]}" 7420)" --certs "$temp_directory/operator" members 2>&1) == *revoked* ]]; }
has_subscriber_received_feed() { docker logs "${container_ids[subscriber]}" 2>/dev/null | grep 'EXAMPLE FERRY'; }

# publish_events BROKER... publishes 200 numbered events at each BROKER, and appends their IDs to the file "published".
publish_events() {
	local broker
	for broker; do
		seq $((published_count + 1)) $((published_count + 200)) | sed "s/^/$broker-/" | tee -a "$temp_directory/published" |
			sed 's/.*/{"id":"&"}/' | run_client "$broker" pub audit.event - 2>"$temp_directory/last_output" || fail_test "publishing at $broker: $(cat "$temp_directory/last_output")"
		published_count=$((published_count + 200))
	done
}

# Events of different brokers may interleave, so both lists are grouped by broker, keeping their order.
sort_by_broker() { sort --stable -t- -k1,1; }

log_step "create the build image"
BUILD_IMAGE=$(deploy/build-image.sh)
export BUILD_IMAGE

log_step "build"
run_compose build --force-rm >"$temp_directory/last_output" 2>&1 || fail_test "$(cat "$temp_directory/last_output")"
read -r size user < <(docker image inspect --format '{{.Size}} {{.Config.User}}' "$IMAGE")
((size < 60000000)) || fail_test "the image size is $size bytes, expected under 60000000"
[[ $user == 65532:65532 ]] || fail_test "the image runs as '$user', expected 65532:65532"

log_step "start, from an image of $((size / 1000000)) MB"
run_compose up --detach >"$temp_directory/last_output" 2>&1 || fail_test "$(cat "$temp_directory/last_output")"
for service in certs subscriber "${brokers[@]}"; do
	container_ids[$service]=$(docker ps -aq --filter "label=com.docker.compose.project=$COMPOSE_PROJECT_NAME" --filter "label=com.docker.compose.service=$service")
done
for broker in "${brokers[@]}"; do wait_until "$broker lists five alive brokers" has_alive_members "$broker" 5; done
wait_until "the feed reaches the subscriber" has_subscriber_received_feed

log_step "use the published port as the operator"
docker cp "${container_ids[certs]}:/out/operator" "$temp_directory/" >/dev/null
docker cp "${container_ids[hq1]}:/bin/client" "$temp_directory/" >/dev/null
address=$(docker port "${container_ids[hq1]}" 7420)
[[ $address == 127.0.0.1:* ]] || fail_test "gRPC is published on $address, expected 127.0.0.1"
"$temp_directory/client" --server "$address" --certs "$temp_directory/operator" members
if "$temp_directory/client" --server "$address" members 2>/dev/null; then fail_test "a client without a certificate was served"; fi

for broker in "${subscriber_brokers[@]}"; do run_client "$broker" sub audit.event --durable audit --idle 100ms </dev/null; done
publish_events "${brokers[@]}"

log_step "partition the field site"
docker network disconnect "${COMPOSE_PROJECT_NAME}_default" "${container_ids[field1]}"
publish_events hq1 field1
wait_until "hq1 detects that field1 is unreachable" has_alive_members hq1 4
publish_events port1 field1
docker network connect --alias field1 "${COMPOSE_PROJECT_NAME}_default" "${container_ids[field1]}"

log_step "kill port2"
publish_events port2
docker kill "${container_ids[port2]}" >/dev/null
publish_events hq1 port1
docker start "${container_ids[port2]}" >/dev/null
wait_until "port2 is healthy" is_healthy port2

log_step "restart each broker, one at a time"
for i in "${!brokers[@]}"; do
	broker=${brokers[i]}
	publish_events "$broker"
	docker stop -t 30 "${container_ids[$broker]}" >/dev/null
	[[ $(docker inspect --format '{{.State.ExitCode}}' "${container_ids[$broker]}") == 0 ]] || fail_test "$broker did not stop cleanly"
	publish_events "${brokers[i - 1]}"
	docker start "${container_ids[$broker]}" >/dev/null
	wait_until "$broker is healthy" is_healthy "$broker"
done
for broker in "${brokers[@]}"; do wait_until "$broker lists five alive brokers again" has_alive_members "$broker" 5; done

log_step "read $published_count events at ${subscriber_brokers[*]}"
for broker in "${subscriber_brokers[@]}"; do
	run_client "$broker" sub audit.event --durable audit --json --count "$published_count" --idle 60s </dev/null >"$temp_directory/received"
	run_client "$broker" sub audit.event --durable audit --json --idle 1s </dev/null >>"$temp_directory/received" # collects any duplicates
	diff <(sort_by_broker <"$temp_directory/published") <(sed -n 's/.*"id":"\([^"]*\)".*/\1/p' "$temp_directory/received" | sort_by_broker) >"$temp_directory/last_output" ||
		fail_test "$broker did not receive each event once and in order: $(head -20 "$temp_directory/last_output"; grep '"gap"' "$temp_directory/received")"
done

log_step "revoke the operator at another site"
run_compose run --rm -T certs broker certs revoke /ca operator --broker field1:7480
wait_until "hq1 rejects the operator" is_operator_rejected
log_step "ok"
