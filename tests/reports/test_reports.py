import numpy as np
import pytest
from helpers import write_pictures
from scipy.stats import binomtest

import jaxdigits as jd
from jaxdigits.inference.evaluation import Evaluation
from jaxdigits.reports.page import html_report


def evaluation(labels, predicted, names=("a", "b", "c"), groups=None):
    split = jd.Split(np.zeros((len(labels), 4, 4, 3), np.uint8), np.array(labels), groups)
    return Evaluation(names, split, np.eye(len(names))[predicted], "images")


def test_scores_of_a_small_case():
    result = evaluation([0, 0, 0, 1], [0, 0, 1, 1])
    assert (result.accuracy, result.confusion.tolist()) == (0.75, [[2, 1, 0], [0, 1, 0], [0, 0, 0]])
    np.testing.assert_allclose([result.precision, result.recall], [[1, 0.5, np.nan], [2 / 3, 1, np.nan]])
    assert result.interval == pytest.approx(binomtest(3, 4).proportion_ci(method="wilson"), abs=1e-6)


def test_copies_within_a_group_do_not_narrow_the_interval():
    labels, predicted = [0] * 10, [0] * 8 + [1] * 2
    tripled = evaluation(np.repeat(labels, 3), np.repeat(predicted, 3), groups=np.repeat(range(10), 3))
    assert tripled.interval == pytest.approx(evaluation(labels, predicted).interval)


def test_a_folder_is_scored_by_class_name_through_the_models_preprocessing(trained, mnist, tmp_path):
    sevens = 255 - mnist.test.images[mnist.test.labels == 7][:4].repeat(3, axis=1).repeat(3, axis=2)
    result = jd.evaluate(
        trained, jd.load_data(write_pictures(tmp_path, {f"7/{i}.png": x for i, x in enumerate(sevens)}))
    )
    assert result.confusion[7, 7] == result.count == 4
    with pytest.raises(jd.InputError, match="'cat', which the model lacks"):
        jd.evaluate(trained, jd.load_data(write_pictures(tmp_path, {"cat/1.png": sevens[0]})))


@pytest.mark.parametrize("classes", [3, 100])
def test_the_report_is_self_contained_and_names_stay_text(classes, trained):
    names = ("<script>alert(1)</script>", '"><b>', *map(str, range(classes - 2)))
    page = html_report("<i>", {"Seed": 1}, trained.history, evaluation([0, 1, 2], [1, 1, 0], names))
    assert not any(text in page for text in ("<script", '"><b>', "<i>", "http"))
    assert "&lt;script&gt;" in page
    assert page.count("<figure>") == 3 + 2
    assert "data:image/svg+xml" in page
