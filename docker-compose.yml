# Five brokers at three sites under mutual TLS, with a feed and a subscriber.
#
#   docker compose up
#   docker cp "$(docker compose ps -aq certs)":/out/operator .
#   client --certs operator members
#
# Without a registry, first run: export BUILD_IMAGE="$(deploy/build-image.sh)"

x-container: &container
  image: ${IMAGE:-fieldcast}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Only these containers' names resolve, so a stopped broker's name is never sent to an external DNS server.
  dns: 127.0.0.1

x-broker: &broker
  <<: *container
  depends_on:
    certs: {condition: service_completed_successfully}
  stop_grace_period: 30s
  environment:
    FIELDCAST_CERTS: /certs
    FIELDCAST_JOIN: hq1:7946,port1:7946,field1:7946

services:
  # Runs as root only to chown each bundle to the brokers' user. No other service mounts the CA directory.
  certs:
    <<: *container
    build:
      context: .
      args:
        BUILD_IMAGE: ${BUILD_IMAGE:-golang:1.27}
    command: broker certs apply /ca /cluster.yaml --out /out --owner 65532
    user: "0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    restart: "no"
    healthcheck: {disable: true}
    volumes:
      - ./deploy/cluster.yaml:/cluster.yaml:ro
      - ca:/ca
      - hq1-certs:/out/hq1
      - hq2-certs:/out/hq2
      - port1-certs:/out/port1
      - port2-certs:/out/port2
      - field1-certs:/out/field1
      - feed-certs:/out/feed
      - subscriber-certs:/out/subscriber
      - operator-certs:/out/operator

  hq1:
    <<: *broker
    command: broker serve --site hq --advertise hq1
    volumes: ["hq1-certs:/certs:ro", "hq1-data:/data"]
    ports:
      - 127.0.0.1:${GRPC_PORT-7420}:7420
      - 127.0.0.1:${HTTP_PORT-7480}:7480

  hq2:
    <<: *broker
    command: broker serve --site hq --advertise hq2
    volumes: ["hq2-certs:/certs:ro", "hq2-data:/data"]

  port1:
    <<: *broker
    command: broker serve --site port --advertise port1
    volumes: ["port1-certs:/certs:ro", "port1-data:/data"]

  port2:
    <<: *broker
    command: broker serve --site port --advertise port2
    volumes: ["port2-certs:/certs:ro", "port2-data:/data"]

  field1:
    <<: *broker
    command: broker serve --site field --advertise field1
    volumes: ["field1-certs:/certs:ro", "field1-data:/data"]

  # Replays a synthetic recording in real time. The restart policy repeats it when it ends.
  feed:
    <<: *container
    command: client --server port1:7420,port2:7420 --certs /certs pub track.sea /feed.csv --key MMSI --time time --replay 1
    depends_on:
      port1: {condition: service_healthy}
    healthcheck: {disable: true}
    volumes: ["feed-certs:/certs:ro", "./deploy/feed.csv:/feed.csv:ro"]

  subscriber:
    <<: *container
    command: client --server field1:7420 --certs /certs sub track.sea --durable approach --threshold 0.5
      --where "within(54.40, 10.21, 2km) ~3km and SOG >= 8 ~4"
    depends_on:
      field1: {condition: service_healthy}
    healthcheck: {disable: true}
    volumes: ["subscriber-certs:/certs:ro"]

volumes:
  ca:
  hq1-certs:
  hq2-certs:
  port1-certs:
  port2-certs:
  field1-certs:
  feed-certs:
  subscriber-certs:
  operator-certs:
  hq1-data:
  hq2-data:
  port1-data:
  port2-data:
  field1-data:
