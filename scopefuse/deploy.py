"""The import path for `serve deploy` and KubeRay: `scopefuse.deploy:app`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.serve import Application


def app(args: dict[str, Any]) -> "Application":
    """`args` are settings. They override SCOPEFUSE_* variables, and the file that `config` among them may name."""
    from schemas.settings.root import load_settings
    from serve_app.deploy.application import for_a_shared_cluster

    flags = dict(args)
    config = flags.pop("config", None)
    return for_a_shared_cluster(load_settings(config and Path(config), **flags))
