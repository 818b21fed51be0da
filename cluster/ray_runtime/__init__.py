"""Starting and stopping Ray and Serve. Ray reads its flags when imported, so this package imports it late."""

from cluster.ray_runtime.connection import ray_cluster
from cluster.ray_runtime.ports import require_free_port
from cluster.ray_runtime.serve_run import serving, wait_while_serving
