"""The FastAPI application, and the Uvicorn server that runs it."""

import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

import click
import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from threadpoolctl import threadpool_limits

from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.errors import TastemapError
from tastemap.serving import schemas
from tastemap.serving.access import AccessMiddleware, AccessPolicy
from tastemap.serving.console import STATIC_FILES, create_console_router
from tastemap.serving.metrics import Metrics, MetricsMiddleware
from tastemap.serving.models import ModelStore
from tastemap.serving.recording import Recorder
from tastemap.serving.routes import add_routes
from tastemap.serving.validation import EXCEPTION_HANDLERS
from tastemap.serving.workers import MAX_GENERATIONS, Supervisor
from tastemap.version import __version__

SHUTDOWN_TIMEOUT_SECONDS = 5
"""Time for open requests to finish after a signal. Uvicorn's default is to wait indefinitely."""


def serve(
    load_models: Callable[[], ModelStore],
    policy: AccessPolicy,
    port: int,
    record: bool = False,
    worker_count: int = 1,
) -> None:
    """Serve until Ctrl-C or SIGTERM. The port is bound first, so that a port in use fails fast."""
    if worker_count > 1:
        if not hasattr(os, "fork"):
            raise TastemapError("--workers needs fork(). Start several servers instead.")
        # OpenMP's thread pool does not survive a fork, so the supervisor must not start it.
        os.environ["OMP_NUM_THREADS"] = "1"
        threadpool_limits(1)
    with _bind_socket(policy.host, port) as listener:
        models = load_models()
        metrics = Metrics(worker_count * MAX_GENERATIONS)
        config = uvicorn.Config(
            create_app(models, policy, record, metrics),
            log_level="warning",
            access_log=False,  # URLs contain user ids
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        host = f"[{policy.host}]" if ":" in policy.host else policy.host
        names = ", ".join(
            f"{dataset} by {served.model.name}" for dataset, served in models.served.items()
        )
        click.echo(f"Serving {names} at http://{host}:{listener.getsockname()[1]}")
        with limit_blas_to_one_thread():
            if worker_count > 1:
                Supervisor(config, listener, models, metrics, worker_count).run()
                return
            with models.watch_files():
                uvicorn.Server(config).run([listener])


def create_app(
    models: ModelStore, policy: AccessPolicy, record: bool = False, metrics: Metrics | None = None
) -> FastAPI:
    metrics = metrics or Metrics()
    recorder = Recorder(models, metrics) if record else None

    @asynccontextmanager
    async def run_recorder(app: FastAPI) -> AsyncIterator[None]:
        with recorder.flush_in_background() if recorder else nullcontext():
            yield

    app = FastAPI(
        title="tastemap",
        summary="Recommendations from the models of one results directory.",
        version=__version__,
        lifespan=run_recorder,
        servers=[{"url": "."}],  # relative, so that it holds behind a proxy's path prefix
        docs_url=None,  # these two pages load their scripts from the internet
        redoc_url=None,
        responses={"4XX": {"model": schemas.Error}, "5XX": {"model": schemas.Error}},
        exception_handlers=EXCEPTION_HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    add_routes(app.router, models, metrics, recorder)
    app.include_router(create_console_router(models, recorder))
    app.add_middleware(AccessMiddleware, policy, {*STATIC_FILES, "/openapi.json"})
    app.add_middleware(MetricsMiddleware, metrics)
    if policy.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=policy.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
        )
    if policy.token:
        openapi = app.openapi()  # FastAPI caches this dictionary, so the edits persist
        openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi["security"] = [{"token": []}]
    return app


def _bind_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TastemapError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
