"""Whatever the commands are given, they use it or name the cause."""

import json
from contextlib import suppress
from unittest.mock import patch

from fuzzing import edited, fewer
from helpers import FILES
from hypothesis import given
from hypothesis import strategies as st

import jaxdigits as jd
from jaxdigits.cli import job, options


@fewer
@given(edited(json.loads((FILES / "version-1-run" / "run.json").read_bytes())))
def test_an_edited_run_description_is_settled_or_refused(folder, digits, described):
    ((root := folder()) / job.JOB).write_text(json.dumps(described))
    with suppress(jd.InputError), patch.object(options, "read_data", return_value=digits):
        resumed = job.resumed_job(root, {})
        resumed.write(root)
        assert job.resumed_job(root, {}).recipe.to_json() == resumed.recipe.to_json()


@given(st.lists(st.floats(allow_nan=False)), st.sampled_from([",", ", ", " "]), st.text("01,. -e_x²٣", max_size=6))
def test_a_list_option_gives_its_numbers_or_is_named(values, separator, text):
    assert options.numbers("lr", separator.join(map(repr, values))) == values
    with suppress(jd.InputError):
        assert len(options.numbers("hidden", text, int)) == len(text.replace(",", " ").split())
