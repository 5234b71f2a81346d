"""The reference workloads in each engine. Each module runs as a client process of its own."""
