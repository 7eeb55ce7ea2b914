"""The routes. Pictures and models arrive as request bodies, so the browser never names a path."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import anyio
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from jaxdigits.app.guard import Guard
from jaxdigits.app.inside import look_inside
from jaxdigits.app.store import ModelStore
from jaxdigits.app.trainer import LIMITS, OFFERED, Trainer
from jaxdigits.data.pictures import Upload, picture_size
from jaxdigits.errors import InputError, reading
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.number import Number, read_number
from jaxdigits.inference.predict import Predictions, predict
from jaxdigits.storage.files import to_json
from jaxdigits.storage.model_file import FILE_NAME, to_bytes

STATIC = Path(__file__).parent / "static"
MAX_UPLOAD = 100_000_000
AT_ONCE = 4  # requests being worked on

type Handler = Callable[[QueryParams, bytes], Any]


def create_app(store: ModelStore, prepare: Callable[[], object] | None = None, shared: bool = False) -> Starlette:
    """`prepare` runs at the start of each training process. `shared` is for a server beyond loopback."""
    trainer, limiter = Trainer(store, prepare), anyio.CapacityLimiter(AT_ONCE)

    def model(query: QueryParams) -> Classifier:
        return store[query.get("model", "default")].classifier

    def state(*_: object) -> dict[str, Any]:
        run = trainer.state  # first, so that a finished run's model is in the list
        recipes = [
            {field: getattr(recipe, field) for field in ("name", "summary", "epochs", "learning_rate")}
            for recipe in OFFERED.values()
        ]
        models = [
            {"key": key, "name": entry.name, "classes": entry.classifier.class_names}
            for key, entry in store.entries.items()
        ]
        return {"run": run, "models": models, "recipes": recipes, "limits": LIMITS | {"upload": MAX_UPLOAD}}

    def read(query: QueryParams, body: bytes) -> dict[str, Any]:
        each, number = _read(model(query), Upload(body))
        whole = number or each
        return {
            "top": number.top() if number else each.top(0),
            "doubtful": bool(whole.doubtful),
            "probabilities": each.probabilities.tolist(),
            "boxes": number.places() if number else [],
            "size": picture_size(Upload(body)),
        }

    def inside(query: QueryParams, body: bytes) -> dict[str, Any]:
        images, digit = _read(model(query), Upload(body))[0].inputs, query.get("digit", "0")
        if digit not in map(str, range(len(images))):
            raise InputError("The picture has no such digit.")
        return look_inside(model(query), images[int(digit)])

    def train(_: QueryParams, body: bytes) -> dict[str, Any]:
        with reading("the settings", "JSON"):
            form = json.loads(body)
        trainer.start(form)
        return state()

    def stop(*_: object) -> dict[str, Any]:
        trainer.stop()
        return state()

    def upload(query: QueryParams, body: bytes) -> dict[str, Any]:
        store.check_room(len(body))
        return {"key": store.add(query.get("name", FILE_NAME), body)} | state()

    def download(query: QueryParams, _: bytes) -> Response:
        headers = {"content-disposition": f'attachment; filename="{FILE_NAME}"'}
        return Response(to_bytes(model(query)), headers=headers, media_type="application/octet-stream")

    def endpoint(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                result = await anyio.to_thread.run_sync(
                    handler, request.query_params, await request.body(), limiter=limiter
                )
            except InputError as error:
                return JSONResponse({"error": str(error)[:1].upper() + str(error)[1:]}, 400)
            except ClientDisconnect:  # as when the page is reloaded during an upload
                return Response(status_code=400)
            return result if isinstance(result, Response) else Response(to_json(result), media_type="application/json")

        return respond

    handlers: dict[str, list[Handler]] = {"GET": [state, download], "POST": [read, inside, train, stop, upload]}
    routes = [
        Route("/", lambda _: FileResponse(STATIC / "index.html")),
        Mount("/static", StaticFiles(directory=STATIC)),
        *(Route(f"/api/{each.__name__}", endpoint(each), methods=[how]) for how in handlers for each in handlers[how]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Guard, shared=shared)], max_body_size=MAX_UPLOAD)


def _read(classifier: Classifier, picture: Upload) -> tuple[Predictions, Number | None]:
    if classifier.preprocessing != "ink":
        return predict(classifier, picture), None
    return (number := read_number(classifier, picture)).digits, number
