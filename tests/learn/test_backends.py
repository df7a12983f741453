"""The linear algebra against its oracles, on every back end. This file needs no video or hypothesis."""

import numpy as np
import pytest
import sklearn.svm
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from fastcdfg import PCA, TCA, InputError, OneClassSVM
from fastcdfg.learn.pipeline import ModelBuilder
from fastcdfg.learn.settings import Settings
from fastcdfg.learn.svm import SvmProblem
from fastcdfg.learn.tca import fit_tca
from fastcdfg_kernels.arrays import to_host
from fastcdfg_kernels.distances import DistanceCache
from tests import naive
from tests.samples import feature_rows, relative_error


def same_signs(found, expected):
    return found * np.sign((found * expected).sum(axis=0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("sizes", "mu"), [((60, 40), 1.0), ((500, 250), 0.1), ((600, None), 3.0)])
def test_tca_matches_the_dense_oracle(move, sizes, mu, kernel, dtype):
    source = feature_rows(sizes[0], dtype=dtype)
    target = sizes[1] and feature_rows(sizes[1], seed=1, shift=0.7, dtype=dtype)
    tca = TCA(12, kernel=kernel, mu=mu)
    embedded = tca.fit_transform(move(source), target=None if target is None else move(target))
    values, expected = naive.tca(source, target, 12, kernel, tca.gamma_, mu)
    np.testing.assert_allclose(to_host(tca.eigenvalues_), values, rtol=1e-4)
    pooled = source if target is None else np.vstack([source, target])
    projected = tca.transform(move(pooled))
    assert projected.device == move(pooled).device
    assert relative_error(same_signs(to_host(projected), expected), expected) < 2e-3
    assert relative_error(to_host(embedded), to_host(projected)[: sizes[0]]) < 1e-4


def test_landmarks_stand_in_past_the_budget_and_report_their_error(move):
    source, target = (
        feature_rows(900, dtype=np.float32),
        feature_rows(600, seed=1, shift=0.5, dtype=np.float32),
    )
    fits = [
        fit_tca(move(source), move(target), 8, kernel="rbf", gamma=None, mu=1.0, budget=1500 * 4 * landmarks)
        for landmarks in (40, 400)
    ]
    values, _ = naive.tca(source, target, 8, "rbf", fits[1].projection.gamma, 1.0)
    assert fits[1].projection.gamma == pytest.approx(
        0.1 / np.vstack([source, target]).var(axis=0).sum(), rel=1e-4
    )
    assert 0 < fits[1].landmark_error < fits[0].landmark_error / 2 < 0.1
    np.testing.assert_allclose(to_host(fits[1].eigenvalues), values, rtol=0.01)
    assert (
        relative_error(to_host(fits[1].projection.apply(move(source))), to_host(fits[1].embedded)[:900])
        < 1e-3
    )


@pytest.mark.parametrize("shape", [(300, 40), (700, 500), (90, 600)])
def test_pca_matches_the_svd_and_keeps_the_mean(move, shape):
    rows = feature_rows(*shape, dtype=np.float32)
    pca = PCA(10).fit(move(rows))
    _, values, axes = np.linalg.svd(rows - rows.mean(axis=0, dtype=float), full_matrices=False)
    np.testing.assert_allclose(
        to_host(pca.explained_variance_), values[:10] ** 2 / (len(rows) - 1), rtol=1e-4
    )
    np.testing.assert_allclose(
        to_host(pca.explained_variance_ratio_), values[:10] ** 2 / (values**2).sum(), rtol=1e-4
    )
    expected = rows @ axes[:10].T
    assert relative_error(same_signs(to_host(pca.transform(move(rows))), expected), expected) < 2e-3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", None), ("rbf", 0.5), ("linear", None)])
@pytest.mark.parametrize(("count", "nu"), [(81, 0.25), (1301, 0.1), (1301, 0.6)])
def test_svm_gives_scikit_learns_values(move, count, nu, kernel, gamma, dtype):
    rows, others = feature_rows(count, dtype=dtype), feature_rows(200, seed=1, shift=0.3, dtype=dtype)
    ours = OneClassSVM(nu=nu, kernel=kernel, gamma=gamma).fit(move(rows))
    theirs = sklearn.svm.OneClassSVM(nu=nu, kernel=kernel, gamma=ours.gamma_ or 1.0, tol=1e-7).fit(rows)
    expected = theirs.decision_function(others)
    decisions = ours.decision_function(move(others))
    assert decisions.device == move(others).device
    np.testing.assert_allclose(to_host(decisions), expected, atol=2e-3 + 1e-4 * expected.std())
    assert ours.dual_coef_.sum() == pytest.approx(nu * count)
    clear = np.abs(expected) > 0.01 * expected.std() + 2e-3
    assert np.array_equal(to_host(ours.predict(move(others)))[clear], theirs.predict(others)[clear])


def test_a_small_row_cache_gives_the_same_solution(move):
    rows = move(feature_rows(1500))
    whole, tight = (SvmProblem(rows, "rbf", 0.3, budget) for budget in (1 << 30, 1500 * 8 * 300))
    for nu in (0.3, 0.1, 0.5):
        first, second = whole.solve(nu), tight.solve(nu)
        sums = [to_host(solution.scorer.kernel_sums(rows)) - solution.offset for solution in (first, second)]
        np.testing.assert_allclose(*sums, atol=2e-3)


def test_far_rows_keep_their_order(move):
    rows = feature_rows(200)
    svm = OneClassSVM().fit(move(rows))
    far = rows[:5] + 100 * np.arange(1, 6)[:, None]
    assert len(set(to_host(svm.decision_function(move(far))))) == 1
    squares = ((far[:, None] - rows[svm.support_]) ** 2).sum(axis=2)
    expected = -logsumexp(-svm.gamma_ * squares, b=svm.dual_coef_, axis=1)
    np.testing.assert_allclose(to_host(svm.anomaly_score(move(far))), expected, rtol=1e-9)


def test_a_large_mean_costs_float32_nothing(move):
    rows = feature_rows(300, dtype=np.float32) + np.float32(2000)
    single, double = (
        OneClassSVM().fit(move(x)).decision_function(move(x)) for x in (rows, rows.astype(float))
    )
    np.testing.assert_allclose(to_host(single), to_host(double), atol=2e-3)


@pytest.mark.parametrize("estimator", [PCA(3), TCA(3), OneClassSVM()])
def test_nan_is_refused_by_row(move, estimator):
    rows = feature_rows(20)
    rows[7, 2] = np.nan
    with pytest.raises(InputError, match=r"NaN.*row 7"):
        estimator.fit(move(rows))


def test_the_scaled_linear_svm_is_the_linear_one_on_features_that_span_minus_one_to_one(move):
    random = np.random.default_rng(0)
    train, test = (random.exponential(size=(count, 30)) * np.arange(30) for count in (200, 20))
    test[:, 0] = 5  # This feature never varied in training, so it must not count.
    low, span = train[:, 1:].min(axis=0), np.ptp(train[:, 1:], axis=0)
    scaled_train, scaled_test = (2 * (rows[:, 1:] - low) / span - 1 for rows in (train, test))
    plain = SvmProblem(scaled_train, "linear", None).solve(0.25, 1e-8)
    ours = SvmProblem(move(train), "linear-scaled", None).solve(0.25, 1e-8)
    found = to_host(ours.scorer.kernel_sums(move(test))) - ours.offset
    assert np.allclose(found, plain.scorer.kernel_sums(scaled_test) - plain.offset, rtol=1e-4, atol=1e-4)


def test_rows_that_scaling_would_put_round_the_origin_are_left_unscaled():
    rows = np.random.default_rng(0).uniform(1, 2, (400, 2))
    plain, scaled = (
        SvmProblem(rows, kernel, None).solve(0.25).scorer for kernel in ("linear", "linear-scaled")
    )
    assert np.array_equal(scaled.anomaly_scores(rows), plain.anomaly_scores(rows))


def with_constant_columns(count, seed):
    """Rows like a network's: half the columns never change, and the seed decides which."""
    random = np.random.default_rng(seed)
    return (5 + random.normal(size=(count, 160)) * (random.random(160) < 0.5)).astype(np.float32)


def test_distances_skip_constant_columns_and_are_the_same_when_kept():
    rows, anchors = with_constant_columns(600, 0), with_constant_columns(530, 1)
    cache = DistanceCache(1 << 22)
    for others in (anchors, None):
        exact = cdist(rows, rows if others is None else others, "sqeuclidean")
        runs = [each.strips(rows, others) for each in (DistanceCache(), cache, cache)]
        for (block, fresh), (_, first), (_, again) in zip(*runs, strict=True):
            np.testing.assert_allclose(fresh, exact[block, block.start if others is None else 0 :], atol=1e-3)
            assert again is first and np.array_equal(fresh, first)


def test_the_distance_cache_keeps_to_its_budget():
    first, second = with_constant_columns(100, 0), with_constant_columns(100, 1)
    cache = DistanceCache(100 * 100 * 4)
    kept = next(cache.strips(first))[1]
    assert next(cache.strips(first))[1] is kept
    next(cache.strips(second))
    assert next(cache.strips(first))[1] is not kept


def test_shared_distances_project_as_the_stored_model_does():
    parts, test = [with_constant_columns(200, seed) for seed in (0, 1)], with_constant_columns(600, 2)
    settings = Settings("tca", 8)
    builder = ModelBuilder(settings, parts, DistanceCache(1 << 22))
    np.testing.assert_allclose(
        builder.project(test), builder.model(settings).projection.apply(test), atol=1e-5
    )


def test_the_svm_sees_a_change_in_a_column_that_never_changed_in_training():
    train, test = with_constant_columns(200, 0), with_constant_columns(600, 1)
    solution = SvmProblem(train, "rbf", 0.01).solve(0.25)
    sums = np.exp(-0.01 * cdist(test, train, "sqeuclidean")) @ solution.alpha
    np.testing.assert_allclose(solution.scorer.anomaly_scores(test), -np.log(sums), atol=1e-4)
