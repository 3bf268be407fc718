"""The HTTP side of a server: its routes, the GraphQL transports, authentication and the browser pages.

Start reading at `asgi.py`, which lists the routes. A GraphQL request passes through `guard.py` to `endpoint.py`.
"""
