"""The resident service's protocol: HTTP with JSON on a Unix socket. It knows no physics."""
