"""Writing files."""

import os
import threading

import pytest

import jaxdigits as jd

posix = pytest.mark.skipif(os.name == "nt", reason="makes links and pipes")


@posix
def test_a_link_or_a_pipe_is_written_through_and_not_replaced(untrained, tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "model")
    os.mkfifo(pipe := tmp_path / "pipe")
    (writer := threading.Thread(target=jd.save, args=(untrained, pipe), daemon=True)).start()
    jd.save(untrained, link)
    assert pipe.read_bytes() == (tmp_path / "model").read_bytes()
    writer.join()
    assert (link.is_symlink(), pipe.is_fifo()) == (True, True)
