# The project of docs/tutorial.md. It needs Docker:
#   rep apply config/guestbook && curl http://web.localhost:8889
name: store
dir: store                      # Copied into the container.
command: sh start.sh
ports: [7000]                   # The others reach it as store:7000.
volumes: [guestbook:/data]      # This outlives the container.
placement: {prefer: host.zone=z1}
secrets: {password: password.txt}
memory: 32M
---
name: migrate
kind: task
dir: jobs
command: sh migrate.sh
secrets: {password: password.txt}
depends_on: [store]
memory: 32M
---
name: web
build: web                      # From the Dockerfile there.
instances: 2
check: /health
env_file: web.env
secrets: {password: password.txt}
depends_on: [store, migrate]
memory: 32M
---
name: worker
dir: jobs
command: sh worker.sh
secrets: {password: password.txt}
depends_on: [store, migrate]
memory: 32M
