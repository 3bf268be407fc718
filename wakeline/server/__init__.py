"""The ways to run an app: from the command line, as an ASGI application, or inside another program.

Imports point down this list:

- `cli/`: the `wakeline` command.
- `embed/`: `app.open()` and `app.asgi()`.
- `http/`: the routes, the GraphQL transports and authentication.
- `database.py` opens the store, and `preflight.py` checks an app before that.
- `app_file.py` loads the user's app, and `settings.py` reads flags and variables.

`inspector/` holds the inspector's JavaScript and CSS. Start reading at `cli/serve.py`, which runs one server.
"""
