import os
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

import jaxdigits as jd
from jaxdigits.cli import main, process
from jaxdigits.tuned import blocks

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")

jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # shrinking would compile for minutes
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["JAXDIGITS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def one_device():
    """Training would otherwise spread over the virtual devices."""
    with jax.default_device(jax.devices()[0]):
        yield


@pytest.fixture(scope="session")
def mnist():
    return jd.load_data("mnist")


@pytest.fixture(scope="session")
def digits(mnist):
    """A small part of MNIST whose size is no multiple of a batch."""
    return jd.Dataset(mnist.train.take(np.arange(1000)), mnist.test.take(np.arange(200)), mnist.class_names)


@pytest.fixture(scope="session")
def trained(mnist):
    return jd.fit(jd.get_recipe("mnist"), mnist)


@pytest.fixture(scope="session")
def ready():
    return jd.load()


@pytest.fixture(scope="session")
def model_file(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "model.safetensors"
    jd.save(trained, path)
    return path


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "keep_memory", lambda: False)  # too late for this process

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return run


@pytest.fixture
def folder(tmp_path_factory):
    """Makes a new folder for each example."""
    return lambda: tmp_path_factory.mktemp("example")


@pytest.fixture(scope="session")
def untrained():
    model = jd.get_model("mlp")
    return jd.Classifier(model, jd.init(model, jax.random.key(0)), range(10))


@pytest.fixture
def small_blocks(monkeypatch):
    """The tuned path cuts every batch into blocks of 8."""
    monkeypatch.setattr(blocks, "CACHE_FLOATS", 1)
    monkeypatch.setattr(blocks, "CORE_FLOATS", 1)
