"""The MCP server of support.py, which starts it and talks to it over standard input and output."""

ORDERS = {
    "A17": ("a raincoat", "was delivered on Monday", 8900),
    "B4": ("a hat", "is on its way", 2500),
}


def find_order(order: str) -> str:
    """What an order holds, where it is and what was paid, by its number."""
    if order not in ORDERS:
        return f"There is no order {order}."
    item, state, cents = ORDERS[order]
    return f"Order {order}, {item} for {cents} cents, {state}."


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("orders", log_level="WARNING")
    server.add_tool(find_order, structured_output=False)
    server.run()
