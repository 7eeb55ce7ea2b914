"""The server's guards and limits, without a browser."""

import io
from contextlib import suppress

import pytest
from drawings import strokes
from fuzzing import damaged, edited, fewer, json_values
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient

import jaxdigits as jd
from jaxdigits.app import server, store, trainer
from jaxdigits.training.recipes import RECIPES


@pytest.fixture
def client(ready):
    return TestClient(server.create_app(store.ModelStore("ready", ready)), "http://127.0.0.1:8000")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.test:8000"},
        {"host": "127.0.0.1.other.test"},
        {"host": "192.0.2.1:8000"},
        {"origin": "http://other.test"},
        {"origin": "http://127.0.0.1:9000"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_other_sites_are_refused(client, headers):
    assert client.post("/api/stop", headers=headers).status_code == 403
    assert client.get("/api/download", headers=headers).status_code == 403


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1:8000", "[::1]:8000"])
def test_the_page_itself_is_allowed_and_may_load_nothing_from_elsewhere(client, host):
    response = client.post("/api/stop", headers={"host": host, "origin": f"http://{host}"})
    assert (response.status_code, "default-src 'self'" in response.headers["content-security-policy"]) == (200, True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "JSON"),
        ("[]", "object"),
        ('{"recipe": "svhn"}', "Unknown recipe"),
        ('{"recipe": "mnist", "data": "/some/path"}', "Unknown setting"),
        ('{"recipe": "mnist", "epochs": 1001}', "up to 1,000"),
        ('{"recipe": "mnist", "learning_rate": NaN}', "above 0"),
        ('{"recipe": "mnist", "target_accuracy": "1"}', "number"),
    ],
)
def test_bad_settings_are_named(client, body, cause):
    assert cause in client.post("/api/train", content=body).json()["error"]
    assert not client.get("/api/state").json()["run"]["running"]


def test_bad_uploads_are_named_without_a_server_path(client, model_file, monkeypatch):
    for route, content in [
        ("read", b""),
        ("read", b"text"),
        ("upload", b"text"),
        ("upload", model_file.read_bytes()[:-9]),
    ]:
        error = client.post(f"/api/{route}", content=content).json()["error"]
        assert ("he file" in error, "/" in error) == (True, False)
    assert "no longer" in client.get("/api/download", params={"model": str(model_file)}).json()["error"]
    assert client.post("/api/read", headers={"content-length": str(server.MAX_UPLOAD + 1)}).status_code == 413
    monkeypatch.setattr(store, "MAX_MODELS", 1)
    assert "all the models" in client.post("/api/upload", content=model_file.read_bytes()).json()["error"]


def test_looking_inside_shows_both_gradients(client):
    strokes("7").save(file := io.BytesIO(), "PNG")
    view = client.post("/api/inside", content=file.getvalue()).json()
    assert (view["label"], view["filters"]["name"], len(view["activations"])) == ("7", "conv1", 5)
    assert all(row["error"] < 1e-9 and row["manual"] > 0 for row in view["gradients"])
    assert client.post("/api/inside?digit=1", content=file.getvalue()).status_code == 400


@given(json_values | edited({"recipe": "mlp", "epochs": 2, "learning_rate": 0.1, "target_accuracy": None}))
def test_the_pages_settings_stay_within_their_limits(form):
    with suppress(jd.InputError):
        recipe = trainer.chosen_recipe(form)
        assert recipe.model == RECIPES[form["recipe"]].model
        assert all(0 < (getattr(recipe, name) or most) <= most for name, most in trainer.LIMITS.items())


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, on damaged metadata
@fewer
@given(st.sampled_from(["PNG", "JPEG", "GIF", "TIFF", "BMP", "WEBP"]), st.data())
def test_a_damaged_upload_gets_an_answer_or_a_message(ready, kind, data):
    client = TestClient(server.create_app(store.ModelStore("ready", ready)), "http://127.0.0.1:8000")
    strokes("7").resize((20, 20)).save(file := io.BytesIO(), kind)
    response = client.post("/api/read", content=data.draw(damaged(file.getvalue())))
    assert {200: "top", 400: "error"}[response.status_code] in response.json()
