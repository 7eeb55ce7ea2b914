"""Run an installed jaxdigits through train, infer, gradcheck and app, in an empty folder."""

import json
import shutil
import subprocess
import sysconfig
import tempfile
from contextlib import chdir
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from PIL import Image, ImageDraw

import jaxdigits

PROGRAM = shutil.which("jaxdigits", path=sysconfig.get_path("scripts"))


def run(*arguments: str) -> dict:
    return json.loads(subprocess.run([PROGRAM, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


assert Path(jaxdigits.__file__).is_relative_to(sysconfig.get_path("purelib")), "this is a checkout, not an install"
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    assert run("train", "--out", "run", "--report")["test_accuracy"] > 0.985
    ImageDraw.Draw(picture := Image.new("L", (200, 200), 255)).line([(50, 50), (140, 50), (90, 160)], 0, 10)
    picture.save("seven.png")
    assert run("infer", "seven.png")["label"] == run("infer", "seven.png", "--model", "run")["label"] == "7"
    assert run("gradcheck", "--model", "mlp")["ok"]
    with subprocess.Popen([PROGRAM, "app", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert b"<canvas" in build_opener(ProxyHandler({})).open(address, timeout=30).read()
        finally:
            server.terminate()
print("The installed package works.")
