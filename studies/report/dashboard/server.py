"""`millitune dashboard`: optuna-dashboard, with readable attributes and a style sheet for narrow screens."""

import socket
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from optuna.storages import BaseStorage

from pipelines.core.errors import InputError
from studies.report.dashboard.attributes import filter_study_attributes, rewrite_study_response
from studies.store import Store

HOST = "127.0.0.1"
"""Loopback only, since the dashboard has no authentication and can delete studies."""
STYLE_SHEET = b"""<style>
main { min-width: 0; }
main td { white-space: nowrap; }
main .MuiCardContent-root > table :is(td, th) { white-space: normal; padding-right: 12px; }
main .MuiCardContent-root > p { overflow-wrap: break-word; }
main p > img { max-width: 100%; }
.MuiGrid-root:has([id^="user-defined-plot"]):not(.MuiGrid-container) { order: -1; padding: 16px 0 0 16px; }
@media (max-width: 700px) {
  main :is(.MuiGrid-grid-xs-3, .MuiGrid-grid-xs-6, .MuiGrid-grid-xs-9) { flex-basis: 100%; max-width: 100%; }
  main .MuiCardContent-root { padding-inline: 8px; overflow-x: auto; }
  main .MuiBox-root:has(> .MuiDivider-vertical) { flex-direction: column; height: auto; }
  main .MuiBox-root:has(+ .MuiDivider-vertical) { height: auto; max-height: 30vh; width: auto; }
}
</style>"""

type View = Callable[..., Any]


def serve_dashboard(store: Store, port: int) -> None:
    """Serve the store's studies until the process is interrupted."""
    import bottle
    import optuna_dashboard

    if not store.storage and not (store.directory / "studies.db").exists():
        raise InputError(f"{store.directory} has no studies.db: run `tune` or `ablate` first, or give --out")
    # The server announces its address before it binds the port, so the port is tested first.
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        raise InputError(f"port {port} is in use, or needs privileges: give another --port") from None
    storage = store.database.storage
    app: bottle.Bottle = optuna_dashboard.wsgi(storage, store.open_artifact_store())
    app.install(partial(_wrap_view, storage))
    bottle.run(app, host=HOST, port=port)


def _wrap_view(storage: BaseStorage, view: View) -> View:
    """Apply this module's changes to the responses of one route. This is a Bottle plugin."""
    import bottle

    @wraps(view)
    def get_response(**arguments: Any) -> Any:
        response = view(**arguments)
        match response:
            case {"union_user_attrs": _}:
                study_id = arguments["study_id"]
                trials = storage.get_all_trials(study_id, deepcopy=False)
                rewrite_study_response(response, storage.get_study_user_attrs(study_id), trials)
            case {"study_summaries": summaries}:
                for summary in summaries:
                    summary["user_attrs"] = filter_study_attributes(summary["user_attrs"])
            case bottle.HTTPResponse(status_code=200) if bottle.request.path.startswith("/dashboard") and response.body:
                with response.body as page:
                    response.body = page.read().replace(b"</head>", STYLE_SHEET + b"</head>")
                response.set_header("Content-Length", len(response.body))
        return response

    return get_response
