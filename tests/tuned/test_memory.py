import platform
import subprocess
import sys

import jax
import pytest

import jaxdigits as jd

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it sets glibc's allocator")

# Each call has a temporary of 100 MB. The memory that the process holds after them shows whether that was kept.
CALLS = """
import jax, jaxdigits as jd, mmap, numpy as np, time
jax.config.update("jax_platforms", "cpu")
assert not {keep} or jd.keep_memory()
call = jax.jit(lambda x: jax.lax.optimization_barrier(x[:, None] * x[None]).sum())
call(np.ones(5, np.float32)).item()
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
before = resident()
for _ in range(2):
    call(np.ones(5000, np.float32)).item()
time.sleep(1)  # another thread frees it
print(resident() - before)
"""


@pytest.mark.parametrize("keep", [True, False])
def test_a_calls_temporaries_stay_with_the_process(keep):
    assert (int(subprocess.check_output([sys.executable, "-c", CALLS.format(keep=keep)])) > 90e6) == keep


def test_a_late_call_says_so(caplog):
    jax.devices()
    assert not jd.keep_memory.__wrapped__()
    assert "call it before" in caplog.text
