"""The speed benchmark, in parts that each have a workload."""
