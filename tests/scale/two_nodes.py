"""A Ray cluster of two nodes on the loopback. A line of input kills the second; the end, both."""

import sys

import psutil
from ray._private.node import Node
from ray.cluster_utils import Cluster

if __name__ == "__main__":
    # Even with its reports switched off, the dashboard's process would call other hosts.
    Node.start_api_server = lambda *args, **kwargs: None
    cluster = Cluster(True, head_node_args={"num_cpus": 1})
    second = cluster.add_node(num_cpus=1)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
        processes = [raylet, *raylet.children(recursive=True)]
        actors = sum("_Host" in " ".join(process.cmdline()) for process in processes)
        for process in processes:
            process.kill()
        print(actors, flush=True)
    cluster.shutdown()
