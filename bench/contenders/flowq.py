"""flowq, by its async client."""

import os

import uvloop

from bench import workflows
from bench.contenders.protocol import serve_concurrently

SHAPES = {
    "diamond": workflows.def_diamond if os.environ.get("BENCH_DEF") else workflows.diamond,
    "chain": workflows.chain,
    "fan": workflows.fan,
}

if __name__ == "__main__":
    uvloop.run(serve_concurrently(lambda shape, x: workflows.answer(SHAPES[shape], x)))
