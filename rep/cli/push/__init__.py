"""`rep push` and `rep buildpacks`.

Start at `pushing`, which takes one app from its source to running. `staging` runs its buildpacks,
which `shelf` keeps in the cluster, and `fetching` gets from where they are published.
"""

from rep.cli.push.buildpacks_command import buildpacks
from rep.cli.push.push_command import push

__all__ = ["buildpacks", "push"]
