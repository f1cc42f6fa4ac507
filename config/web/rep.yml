# A web app:  rep apply config/web && curl http://web.localhost:8889
dir: .
command: sh serve.sh
instances: 2
memory: 32M
ports: [8080]
check: /
placement:
  prefer: container!=web # Each instance on a cell of its own, while there are enough.
