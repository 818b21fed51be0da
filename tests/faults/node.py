"""One Ray node, started by the product's launcher. It lives as long as this process.

python node.py FOLDER IP [HEAD_ADDRESS]
"""

import signal
import sys
from pathlib import Path

from cluster.ray_runtime import environment, private_node

folder, ip, *head = Path(sys.argv[1]), *sys.argv[2:]
with environment.applied({**environment.DRIVER, **environment.private_cluster(folder)}):
    joining = {"gcs_address": head[0]} if head else {}
    print(private_node.start(folder, num_cpus=2, node_ip_address=ip, **joining), flush=True)
    signal.pause()
