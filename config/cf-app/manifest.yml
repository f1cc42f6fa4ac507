# A Cloud Foundry app with a small buildpack of its own. In this directory:
#   rep push && curl http://notes.localhost:8889
# Edit app/index.txt and push again, and then try `rep rollback notes`.
applications:
  - name: notes
    path: app
    buildpacks: [./buildpack]
    env:
      GREETING: Hello
    services: [notes-db]
    processes:
      - type: web
        instances: 2
        memory: 64M
        health-check-type: http
      - type: worker
        instances: 1
        memory: 32M
