# A broker's config file. The keys are the flags of `broker serve`.
certs: /etc/fieldcast/certs
site: hq
listen: 0.0.0.0:7420
gossip: 0.0.0.0:7946
http: 0.0.0.0:7480
advertise: hq1.example
join: [hq2.example:7946, port1.example:7946]
memory: 256MiB
disk: 10GiB
hold: 72h
