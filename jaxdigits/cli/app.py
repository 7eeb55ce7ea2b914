"""`jaxdigits app`"""

import ipaddress
import mimetypes
import os
import signal
import socket
import webbrowser
from functools import partial
from typing import Annotated

import uvicorn
from typer import Option

from jaxdigits.app.server import create_app
from jaxdigits.app.store import ModelStore, warm_up
from jaxdigits.cli import options, process
from jaxdigits.cli.terminal import say
from jaxdigits.errors import InputError, SettingError
from jaxdigits.inference.ensemble import check_single


def command(
    model: options.ModelOrReadyMade = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(help="This machine's address on a network opens the page to all on it.")] = "127.0.0.1",
    browser: Annotated[bool, Option("--open", help="Open the page in your browser.")] = False,
    device: options.Device = None,
) -> None:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise SettingError(f"--host takes an IP address, such as 127.0.0.1, not {host!r}.") from None
    process.set_up(device)
    mimetypes.add_type("text/javascript", ".js")  # Windows's registry may say text/plain, which browsers will not run
    predictor, name = options.read_model([model] if model else None)
    classifier = check_single(predictor)
    try:
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    warm_up(classifier)
    store = ModelStore(model.resolve().name if model else name, classifier)
    app = create_app(store, partial(_prepare_trainer, device), shared=not address.is_loopback)
    url = f"http://{address if address.version == 4 else f'[{address}]'}:{listener.getsockname()[1]}"
    print(url, flush=True)
    say(
        "Open that address. Ctrl-C stops the server."
        + " Anyone who can reach it can use it." * (not address.is_loopback)
    )
    if browser:
        webbrowser.open(url)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])


def _prepare_trainer(device: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server ends it
    if hasattr(os, "nice"):
        os.nice(15)
    process.set_up(device, trains=True)
