"""An MCP server over standard input and output, with one tool, that needs only Python itself."""

import json
import sys

from tests.support import probe

STOCK = {"name": "stock", "inputSchema": {"type": "object", "properties": {"item": {}}}}


def respond(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "stock", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        return {"result": {"tools": [STOCK]}}
    if method == "tools/call":
        probe.mark(f"stock-{params['arguments']['item']}")
        return {"result": {"content": [{"type": "text", "text": "3 left"}]}}
    return {"error": {"code": -32601, "message": "No such method."}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = respond(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
