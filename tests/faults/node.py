"""One Ray node on loopback, started by the product's launcher. It lives as long as this process.

python node.py FOLDER [HEAD_ADDRESS]
"""

import signal
import sys
from pathlib import Path

from cluster.launcher import environment, private_node

folder, *head = Path(sys.argv[1]), *sys.argv[2:]
with environment.applied({**environment.DRIVER, **environment.private_cluster(folder, None)}):
    print(private_node.start(folder, num_cpus=2, **{"gcs_address": head[0]} if head else {}), flush=True)
    signal.pause()
