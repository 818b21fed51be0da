"""The import paths for `serve deploy` and KubeRay: `scopefuse.deploy:app` and `scopefuse.deploy.prepare_worker`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.serve import Application


def app(args: dict[str, Any]) -> "Application":
    """`args` are settings. They override SCOPEFUSE_* variables, and the file that `config` among them may name."""
    from schemas.settings.root import load_settings
    from serve_app.deploy.application import application

    flags = dict(args)
    config = flags.pop("config", None)
    return application(load_settings(config and Path(config), **flags), is_private=False)


def prepare_worker() -> None:
    """Puts the application behind HAProxy, if the Serve config names it in `controller_options`."""
    from serve_app.deploy import haproxy

    haproxy.prepare_worker()
