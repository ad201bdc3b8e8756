"""`AskTell` pickles from earlier releases."""

import pickle

import jax
import numpy as np
import pytest

from tests.stored.asktell.make import CASES, FOLDER, OPTIMUM, answer, flat, summary


@pytest.mark.parametrize("name", CASES)
def test_a_stored_search_has_its_result_and_goes_on_to_the_optimum(name):
    opt, result, out = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    case, random = CASES[name], np.random.default_rng(1)
    np.testing.assert_equal(summary(opt.result), result)
    assert jax.tree.map(np.result_type, opt.result.x) == jax.tree.map(np.result_type, result["x"])
    assert (opt.nfev, opt.done) == (case.told, name == "finished")
    if case.out:
        answer(opt, case, out, random)
    if opt.done:
        opt.maxfev *= 2
    while not opt.done:
        answer(opt, case, opt.ask(), random)
    assert opt.result.success
    np.testing.assert_allclose(flat(opt.result.x), OPTIMUM, atol=0.1 if "noisy" in name else 1e-3)
