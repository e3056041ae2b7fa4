# The identities of docker-compose.yml, for `broker certs apply`.
identities:
  hq1: {role: broker}
  hq2: {role: broker}
  port1: {role: broker}
  port2: {role: broker}
  field1: {role: broker}
  feed: {publish: [track.sea]}
  subscriber: {subscribe: ["track.*"]}
  operator: {role: admin, browser: true}
