version: "2"

run:
  build-tags: [profile]
  allow-serial-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - gocheckcompilerdirectives
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - revive
    - unconvert
    - wastedassign
  settings:
    errorlint:
      errorf: false # %v on purpose keeps an error out of the chain
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disable-stuttering-check]
        - name: package-comments
        - name: context-as-argument
        - name: error-strings
        - name: time-equal
        - name: unconditional-recursion
        - name: waitgroup-by-value
    # The table in docs/architecture.md, from the top: what each layer may import of this module. Tests may import anything.
    # A path is a prefix unless it ends in $.
    depguard:
      rules:
        commands: # Flags and wiring.
          list-mode: lax
          files: ["!$test", "${config-path}/cmd/*/*.go"]
          deny: &module [{pkg: github.com/fieldcast/fieldcast/, desc: "imports point down the table in docs/architecture.md"}]
          allow:
            - github.com/fieldcast/fieldcast/broker$
            - github.com/fieldcast/fieldcast/client$
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/auth/pki$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/cli
            - github.com/fieldcast/fieldcast/internal/daemon$
            - github.com/fieldcast/fieldcast/internal/demo$
            - github.com/fieldcast/fieldcast/internal/gateway/
            - github.com/fieldcast/fieldcast/internal/node$
            - github.com/fieldcast/fieldcast/proto/
        cli: # The client command links no broker.
          list-mode: lax
          files: ["!$test", "${config-path}/internal/cli/*.go", "${config-path}/internal/cli/**/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/client$
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/apicodec/
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/cli/
            - github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml$
            - github.com/fieldcast/fieldcast/proto/
        demo:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/demo/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/broker$
            - github.com/fieldcast/fieldcast/client$
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/examples$
            - github.com/fieldcast/fieldcast/internal/apicodec/
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/daemon$
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/test/netsim$
            - github.com/fieldcast/fieldcast/proto/
        daemon:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/daemon/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/broker$
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/internal/auth
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/catalog$
            - github.com/fieldcast/fieldcast/internal/gateway/
            - github.com/fieldcast/fieldcast/internal/telemetry$
            - github.com/fieldcast/fieldcast/proto/
        gateways: # These reach a broker only through the public API.
          list-mode: lax
          files: ["!$test", "${config-path}/internal/gateway/*.go", "${config-path}/internal/gateway/**/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/client$
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/auth
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/catalog$
            - github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml$
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/proto/
        broker:
          list-mode: lax
          files: ["!$test", "${config-path}/broker/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/client$
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/gossip$
            - github.com/fieldcast/fieldcast/internal/apicodec/
            - github.com/fieldcast/fieldcast/internal/auth$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/catalog$
            - github.com/fieldcast/fieldcast/internal/link
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/mesh
            - github.com/fieldcast/fieldcast/internal/node
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage
            - github.com/fieldcast/fieldcast/internal/telemetry$
            - github.com/fieldcast/fieldcast/internal/transport
            - github.com/fieldcast/fieldcast/proto/
        client: # The SDK imports nothing of the broker.
          list-mode: lax
          files: ["!$test", "${config-path}/client/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/internal/apicodec$
            - github.com/fieldcast/fieldcast/internal/auth/pki$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/link/congestion$
            - github.com/fieldcast/fieldcast/proto/
        node:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/node/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/link$
            - github.com/fieldcast/fieldcast/internal/link/congestion$
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/mesh
            - github.com/fieldcast/fieldcast/internal/node/
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage$
            - github.com/fieldcast/fieldcast/internal/storage/diskpb$
            - github.com/fieldcast/fieldcast/internal/storage/journal$
            - github.com/fieldcast/fieldcast/internal/storage/keyed$
            - github.com/fieldcast/fieldcast/internal/storage/outbox$
            - github.com/fieldcast/fieldcast/internal/storage/sequence$
            - github.com/fieldcast/fieldcast/proto/
        subscriber:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/node/subscriber/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/node/dispatch$
            - github.com/fieldcast/fieldcast/internal/node/interest$
            - github.com/fieldcast/fieldcast/internal/node/keystate$
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage$
            - github.com/fieldcast/fieldcast/internal/storage/diskpb$
            - github.com/fieldcast/fieldcast/internal/storage/journal$
            - github.com/fieldcast/fieldcast/internal/storage/keyed$
            - github.com/fieldcast/fieldcast/internal/storage/outbox$
            - github.com/fieldcast/fieldcast/internal/storage/sequence$
            - github.com/fieldcast/fieldcast/proto/
        keystate:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/node/keystate/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/node/dispatch$
            - github.com/fieldcast/fieldcast/internal/node/interest$
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage$
            - github.com/fieldcast/fieldcast/internal/storage/diskpb$
            - github.com/fieldcast/fieldcast/internal/storage/journal$
            - github.com/fieldcast/fieldcast/internal/storage/keyed$
            - github.com/fieldcast/fieldcast/internal/storage/outbox$
            - github.com/fieldcast/fieldcast/internal/storage/sequence$
            - github.com/fieldcast/fieldcast/proto/
        dispatch:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/node/dispatch/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/link$
            - github.com/fieldcast/fieldcast/internal/link/congestion$
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/mesh
            - github.com/fieldcast/fieldcast/internal/node/interest$
            - github.com/fieldcast/fieldcast/internal/node/session$
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage$
            - github.com/fieldcast/fieldcast/internal/storage/diskpb$
            - github.com/fieldcast/fieldcast/internal/storage/journal$
            - github.com/fieldcast/fieldcast/internal/storage/keyed$
            - github.com/fieldcast/fieldcast/internal/storage/outbox$
            - github.com/fieldcast/fieldcast/internal/storage/sequence$
            - github.com/fieldcast/fieldcast/proto/
        interest:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/node/interest/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/ibf$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/node/session$
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage$
            - github.com/fieldcast/fieldcast/internal/storage/diskpb$
            - github.com/fieldcast/fieldcast/internal/storage/journal$
            - github.com/fieldcast/fieldcast/internal/storage/keyed$
            - github.com/fieldcast/fieldcast/internal/storage/outbox$
            - github.com/fieldcast/fieldcast/internal/storage/sequence$
            - github.com/fieldcast/fieldcast/proto/
        session:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/node/session/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/link$
            - github.com/fieldcast/fieldcast/internal/link/congestion$
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/internal/mesh
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage$
            - github.com/fieldcast/fieldcast/internal/storage/diskpb$
            - github.com/fieldcast/fieldcast/internal/storage/journal$
            - github.com/fieldcast/fieldcast/internal/storage/keyed$
            - github.com/fieldcast/fieldcast/internal/storage/outbox$
            - github.com/fieldcast/fieldcast/internal/storage/sequence$
            - github.com/fieldcast/fieldcast/proto/
        mesh:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/mesh/*.go", "${config-path}/internal/mesh/**/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/link$
            - github.com/fieldcast/fieldcast/internal/mesh/
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage/outbox$
            - github.com/fieldcast/fieldcast/proto/
        link:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/link/*.go", "${config-path}/internal/link/**/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/link$
            - github.com/fieldcast/fieldcast/internal/link/congestion$
            - github.com/fieldcast/fieldcast/internal/link/rowcodec$
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/transport$
            - github.com/fieldcast/fieldcast/proto/
        transport:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/transport/*.go", "${config-path}/internal/transport/**/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/internal/apicodec$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/transport$
            - github.com/fieldcast/fieldcast/proto/
        storage:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/storage/*.go", "${config-path}/internal/storage/**/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/peerpb$
            - github.com/fieldcast/fieldcast/internal/storage$
            - github.com/fieldcast/fieldcast/internal/storage/diskpb$
            - github.com/fieldcast/fieldcast/internal/storage/journal$
            - github.com/fieldcast/fieldcast/internal/storage/keyed$
            - github.com/fieldcast/fieldcast/internal/storage/sequence$
            - github.com/fieldcast/fieldcast/proto/
        services:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/{apicodec,auth,catalog,telemetry}/*.go", "${config-path}/internal/{apicodec,auth,catalog,telemetry}/**/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/apicodec
            - github.com/fieldcast/fieldcast/internal/auth/pki$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/internal/match$
            - github.com/fieldcast/fieldcast/proto/
        match:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/match/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/fuzzy$
            - github.com/fieldcast/fieldcast/internal/base/
            - github.com/fieldcast/fieldcast/proto/
            - github.com/fieldcast/fieldcast/subindex$
        fuzzy: # It knows no index.
          list-mode: lax
          files: ["!$test", "${config-path}/fuzzy/*.go"]
          deny: *module
          allow:
            - github.com/fieldcast/fieldcast/event$
            - github.com/fieldcast/fieldcast/internal/base/
        leaves: # Every package that has no rule above, so a new one may import only base until it gets a rule.
          list-mode: lax
          deny: *module
          allow: [github.com/fieldcast/fieldcast/internal/base/]
          files:
            - $all
            - "!$test"
            - "!${config-path}/{broker,client,cmd/*,fuzzy}/*.go"
            - "!${config-path}/internal/{daemon,demo,match,node}/*.go"
            - "!${config-path}/internal/node/{dispatch,interest,keystate,session,subscriber}/*.go"
            - "!${config-path}/internal/{apicodec,auth,catalog,cli,gateway,link,mesh,storage,telemetry,transport}/**"
            - "!${config-path}/{bench,internal/test}/**" # these serve tests and measurements
        no-io: # The core and the link are state machines, which the simulation runs on fake time.
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/internal/{mesh,node}/**"
            - "${config-path}/internal/link/*.go"
            - "${config-path}/internal/link/{congestion,rowcodec}/*.go"
            - "${config-path}/internal/storage/{journal,keyed,outbox,sequence}/*.go"
          deny:
            - {pkg: net, desc: &effects "return an effect, and let package broker or link/driver do the I/O"}
            - {pkg: os, desc: *effects}
            - {pkg: syscall, desc: *effects}
            - {pkg: crypto/rand, desc: *effects}
            - {pkg: google.golang.org/grpc$, desc: *effects}
