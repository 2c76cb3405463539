"""The `serve` subcommand."""

from typing import Annotated

from typer import Option

from prefs_recs.cli.options import DEFAULT_MODEL_PATH, ModelArgument, RuntimeOptions
from prefs_recs.runtime.errors import PrefsError, import_extra


def serve_model(
    runtime: RuntimeOptions,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    host: Annotated[
        str,
        Option(
            help="Listen on this address. An address other than loopback requires an API key "
            "in the environment variable PREFS_API_KEY."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65_535, help="Listen on this port. Pass 0 to select a free port.")
    ] = 8000,
    workers: Annotated[
        int,
        Option(
            min=1,
            help="Run this many processes. They share the model's memory, and --threads is "
            "divided among them.",
        ),
    ] = 1,
    allow_unauthenticated: Annotated[
        bool,
        Option(
            "--allow-unauthenticated",
            help="Start on an address other than loopback even if PREFS_API_KEY is not set. "
            "Any client can then request any user's recommendations.",
        ),
    ] = False,
) -> None:
    """Serve recommendations over HTTP, and reload the model whenever its file changes."""
    for module in ("fastapi", "prometheus_client", "uvicorn"):
        import_extra(module, "serve")
    from prefs_recs.server import runner
    from prefs_recs.server.authentication import read_api_key

    address = runner.resolve_address(host, port)
    config = runner.ServerConfig(model_path, address, workers, runtime.to_kwargs(), read_api_key())
    if not (config.is_loopback or config.api_key or allow_unauthenticated):
        raise PrefsError(
            f"--host {host!r} is not a loopback address, so without an API key other machines "
            "could request any user's recommendations. Set the environment variable PREFS_API_KEY "
            "to a secret, such as the output of 'openssl rand -hex 32'. If a proxy or firewall "
            "already restricts access, pass --allow-unauthenticated."
        )
    runner.run_server(config)
