"""The worker: its step loop, its intake and its heartbeat."""
