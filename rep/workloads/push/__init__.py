"""Turns a Cloud Foundry app into Diego's definitions, as Cloud Controller does for `cf push`.

Start at `manifest.read_apps`, which gives an `app.App` for each application. `package` packs its
source, and `staging` defines the task that runs its buildpacks, which leaves a `droplet`.
`processes` then defines an LRP for each process type, and `tasks` a task on the same droplet.
The two scripts in `lifecycle` run inside the containers.
"""
