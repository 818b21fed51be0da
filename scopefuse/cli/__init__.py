"""The `scopefuse` command, with the subcommands of every module in `commands/`."""

import importlib
import pkgutil

from scopefuse.cli import commands
from scopefuse.cli.commands import main as main

for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    importlib.import_module(module.name)
