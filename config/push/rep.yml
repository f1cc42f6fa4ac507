# An app that is built and then run, as `cf push` does it:
#   rep apply config/push && curl http://blog.localhost:8889
# Edit app/posts.txt and apply again: the app is built again, and the instances are replaced.

# A task builds the source into an archive, Cloud Foundry's "droplet", and uploads it.
name: blog-staging
kind: task
dir: app
command: sh build.sh
log_source: STG
memory: 64M
timeout: 2m
uploads:
  blog-droplet.tgz: droplet.tgz
---
# The LRP runs the droplet. `rep apply` sees that it needs the task's upload, and waits for it.
name: blog
dir: blob:blog-droplet.tgz
command: sh start.sh
instances: 2
memory: 32M
ports: [8080]
