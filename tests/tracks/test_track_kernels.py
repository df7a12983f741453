"""Each kernel against a slow, obvious twin."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from fastcdfg import NaryTreeClassifier
from fastcdfg.geometry import read_zones, zone_edges
from fastcdfg.tracks.features import Slicer
from fastcdfg.tracks.mixtures import Clusters, Layers, search_clusters
from fastcdfg.tracks.model import new_progress
from fastcdfg.tracks.reading import read_tracks
from fastcdfg.tracks.slips import UNLIMITED, Reach
from fastcdfg.tracks.trackset import Tracks
from fastcdfg.tracks.tree import Tree
from fastcdfg_kernels import active_tracks, em, slicing, slips, tree_walk
from fastcdfg_kernels.arrays import read_only
from fastcdfg_kernels.tree_walk import NEVER

quick = settings(derandomize=True, deadline=None, max_examples=40, phases=[Phase.generate])


def random_clusters(rng, count, width):
    roots = rng.normal(size=(count, width, width))
    covariances = roots @ roots.transpose(0, 2, 1) / width + 0.05 * np.eye(width)
    return Clusters(rng.dirichlet(np.full(count, 5.0)), rng.normal(0, 2, (count, width)), covariances)


def weighted_logs(clusters, points):
    parts = zip(clusters.weights, clusters.means, clusters.covariances, strict=True)
    return np.array(
        [np.log(w) + np.atleast_1d(multivariate_normal(m, c).logpdf(points.T)) for w, m, c in parts]
    )


def blobs(rng, count, size):
    centres = 2 * np.array([np.cos(angles := np.arange(count) * 2 * np.pi / count), np.sin(angles)])
    return (centres[:, rng.integers(count, size=size)] + rng.normal(0, 0.15, (2, size))).astype(np.float32)


@quick
@given(st.integers(1, 9), st.integers(1, 8), st.integers(1, 200))
def test_log_density(count, width, size):
    rng = np.random.default_rng([count, width, size])
    clusters, points = random_clusters(rng, count, width), rng.normal(0, 3, (width, size))
    expected = logsumexp(weighted_logs(clusters, points), axis=0)
    np.testing.assert_allclose(clusters.log_density(points), expected, rtol=1e-4, atol=1e-3)


def test_a_points_density_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(0)
    clusters, points = random_clusters(rng, 7, 4), rng.normal(size=(4, 150))
    alone = [clusters.log_density(points[:, [i]])[0] for i in range(150)]
    np.testing.assert_array_equal(clusters.log_density(points), alone)


def test_each_point_gets_the_likeliest_cluster_of_its_layer():
    rng = np.random.default_rng(0)
    layers = Layers(random_clusters(rng, 9, 3), np.array([0, 4, 4, 9]))
    points, layer_of = rng.normal(0, 2, (3, 700)).astype(np.float32), rng.integers(4, size=700)
    logs = weighted_logs(layers.clusters, points)
    expected = np.select([layer_of == 0, layer_of == 2], [logs[:4].argmax(0), 4 + logs[4:].argmax(0)], -1)
    np.testing.assert_array_equal(layers.assign(points, layer_of), expected)


@pytest.mark.parametrize(("size", "width"), [(50, 1), (64, 4), (333, 7)])
def test_rounds_of_em_follow_the_papers_equations(size, width):
    rng = np.random.default_rng(size)
    points = rng.normal(0, 2, (width, size)).astype(np.float32)
    expected = random_clusters(rng, 3, width)
    mixture = expected.weights.copy(), expected.means.copy(), expected.covariances.copy()
    for _ in range(2):
        logs = weighted_logs(expected, points)
        shares = np.exp(logs - logsumexp(logs, axis=0))
        covariances = [np.cov(points, aweights=share, bias=True) + 0.01 * np.eye(width) for share in shares]
        expected = Clusters(shares.mean(1), shares @ points.T / shares.sum(1)[:, None], np.array(covariances))
    em.refine(points, mixture, 0.01, 2)
    for got, wanted in zip(mixture, (expected.weights, expected.means, expected.covariances), strict=True):
        np.testing.assert_allclose(got, wanted, atol=5e-3)


def test_the_searchs_score_is_the_held_out_log_likelihood():
    points = np.random.default_rng(0).normal(size=(3, 205)).astype(np.float32)
    total = 0
    for fold in range(10):
        held = np.arange(fold * 205 // 10, (fold + 1) * 205 // 10)
        rest = np.delete(points, held, axis=1)
        gaussian = multivariate_normal(rest.mean(1), np.cov(rest, bias=True) + 1e-3 * np.eye(3))
        total += gaussian.logpdf(points[:, held].T).sum()
    assert em.search_mixture(points, 10, 1e-3, 0.01, 2, 1)[1] == pytest.approx(total / 205, abs=1e-4)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8])
def test_the_search_finds_the_number_of_blobs(count):
    assert len(search_clusters(blobs(np.random.default_rng(count), count, 900), [0])) == count


@pytest.mark.parametrize("size", [1, 2, 5, 300])
def test_identical_points_make_one_cluster(size):
    clusters = search_clusters(np.full((4, size), 50, np.float32), [0])
    np.testing.assert_allclose(clusters.means, np.full((1, 4), 50), rtol=1e-5)
    assert np.isfinite(clusters.packed).all()


@quick
@given(st.lists(st.integers(0, 5), min_size=1))
def test_rows_are_grouped_in_their_order(codes):
    places, starts = slicing.group_rows(np.array(codes) - 3, -3, 6)
    np.testing.assert_array_equal(slicing.order_of(places), np.argsort(codes, kind="stable"))
    np.testing.assert_array_equal(np.diff(starts), np.bincount(codes, minlength=6))


@quick
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(0, 2), st.integers(0, 1), st.booleans()), min_size=1),
    st.integers(1, 6),
    st.integers(1, 3),
)
def test_rows_are_assigned_to_active_tracks(steps, length, forget_after):
    """With so short a memory, forgotten tracks are looked for at every new frame."""
    codes, gaps, delays, in_zone = map(np.array, zip(*steps, strict=True))
    frames, tracks, live, owners = 1 + gaps.cumsum() - delays, [], {}, []
    for code, frame, is_inside in zip(codes, frames, in_zone, strict=True):
        if code in live and frame < tracks[live[code]]["frames"][-1]:
            owners.append(active_tracks.LATE)
            continue
        live = {name: n for name, n in live.items() if frame - tracks[n]["frames"][-1] <= forget_after}
        if code not in live:
            live[code] = len(tracks)
            tracks.append({"row": len(owners), "frames": [], "inside": []})
        tracks[live[code]]["inside"] += [frame] * int(is_inside)
        tracks[live[code]]["frames"].append(frame)
        owners.append(live[code])
    ranks, edges = np.unique(codes, return_inverse=True)[1] + 1, zone_edges(shapely.box(1, 1, 3, 3))
    rows = map(read_only, (frames, 2.0 * in_zone, 2.0 * in_zone))
    found, first_rows, found_owners, *_ = active_tracks.assign_rows(
        np.empty(0, slips.TRACK), ranks, *rows, tuple(UNLIMITED), edges, length, forget_after, 0
    )
    assert (found_owners.tolist(), first_rows.tolist()) == (owners, [track["row"] for track in tracks])
    names = ["first_frame", "last_frame", "slice_start", "entry_frame", "is_due", "has_ended"]
    for number, track in enumerate(tracks):
        first, last = track["frames"][0], track["frames"][-1]
        slice_start, entry = max(range(first, last + 1, length)), [*track["inside"], NEVER][0]
        if found["held_entry_frame"][number] != NEVER:
            assert found["held_entry_frame"][number] == entry == first == last
            entry = NEVER
        is_due, has_ended = slice_start > first or entry != NEVER, number not in live.values()
        assert found[names][number].tolist() == (first, last, slice_start, entry, is_due, has_ended)


@quick
@given(
    st.lists(st.tuples(st.integers(-5, 30), st.integers(0, 2), *[st.integers(0, 9)] * 3), min_size=1),
    st.integers(1, 8),
)
def test_slices(rows, length):
    table = pl.DataFrame(rows, ["frame", "id", "x", "y", "area"], orient="row")
    expected, layers = [], []
    for _, track in table.sort("id").group_by("id", maintain_order=True):
        track = track.with_columns(age=pl.col("frame") - pl.min("frame"))
        samples = track.group_by("age").mean().sort("age").select("x", "y", "age").to_numpy()
        last = mean = samples[0]
        for layer in np.unique(samples[:, 2] // length):
            own = samples[samples[:, 2] // length == layer]
            step, span = own[-1] - last, own[-1] - mean
            travelled = np.hypot(*np.diff([last, *own], axis=0).T[:2]).sum()
            area = track.filter(pl.col("age") // length == layer)["area"].mean()
            velocity, heading = step[:2] / max(step[2], 1), span[:2] / max(span[2], 1)
            last, mean = own[-1], own.mean(axis=0)
            expected.append([*mean[:2], *velocity, *last[:2], *heading, travelled, step[2], area])
            layers.append(layer)
    slices = Slicer(length, ("area",), ()).cut_whole(
        Tracks.from_rows("", table.cast({"x": float, "y": float}), Counter())
    )
    np.testing.assert_array_equal(slices.layers, layers)
    np.testing.assert_allclose(slices.measures.T, expected, atol=1e-9)


def test_surprise_adds_up_and_fades_and_the_last_slice_counts_less():
    progress = new_progress(2)
    progress["cumulative_surprise"], progress["unusual_above"], progress["alarm_above"] = [0, 10], 3.5, np.inf
    surprise, zeros = np.array([3, 0, 3, 2], np.float32), np.zeros(4, np.float32)
    scores, tree = (zeros, surprise, zeros, zeros > 0), Tree.empty().children
    starts, layers, clusters = np.array([0, 3, 4]), np.array([0, 1, 2, 5]), np.zeros(4, np.int32)
    tree_walk.walk(
        starts, layers, clusters, np.arange(4), scores, tree, np.zeros((1, 1)), 0.5, False, progress
    )
    assert progress["cumulative_surprise"].tolist() == pytest.approx([1.8, 10])
    assert progress["peak_surprise"].tolist() == pytest.approx([3, (6 + 2) / 2])
    assert progress["unusual_frame"].tolist() == [NEVER, 3]


@quick
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 5)), min_size=1))
def test_dwell_is_the_time_within_a_radius_of_where_a_stay_began(slices):
    expected, anchor = [], None
    for x, elapsed in slices:
        stays = anchor is not None and abs(x - anchor) <= 2
        expected.append(expected[-1] + elapsed if stays else 0)
        anchor = anchor if stays else x
    x, elapsed = np.array(slices, float).T.copy()
    tree_walk.measure_dwell(np.array([0, len(x)]), x, 0 * x, elapsed, 2.0, new_progress(1), found := 0 * x)
    assert found.tolist() == expected


@pytest.mark.parametrize("seed", range(4))
def test_paths_enter_a_zone_where_shapely_says_they_do(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 12, (3, 3, 2))
    zone = read_zones([*corners.tolist(), shapely.box(12, 0, 20, 8) - shapely.box(13, 1, 19, 7)])
    paths = rng.integers(-2, 22, (400, 1, 2)) + rng.integers(-2, 3, (400, 6, 2)).cumsum(axis=1)
    paths = paths + (seed > 0) * rng.random(paths.shape)
    steps = shapely.linestrings(np.stack([paths[:, [0, 0, 1, 2, 3, 4]], paths], axis=2).astype(float))
    touches = shapely.dwithin(shapely.make_valid(steps), zone, 1e-9)
    x, y = paths.reshape(-1, 2).T.astype(float)
    _, entries = UNLIMITED.follow(np.arange(401) * 6, np.tile(np.arange(6), 400), x, y, zone_edges(zone))
    assert (entries != np.where(touches.any(axis=1), touches.argmax(axis=1), NEVER)).sum() == 0


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([0, 1, 50, 3, 4], "cc.cc"),
        ([0, 1, 50, 51, 52, 5, 6], "cc...cc"),
        ([0, 1, 50, 51, 52, 53, 54], "cc...Rc"),
        ([0, 1, 50, -50, 90, 5], "cc...c"),
        ([0, 20, 40, 60, 80], "c.ccc"),
        ([50, 1, 2, 3, 4, 5], "c...Rc"),
    ],
)
def test_slips_are_dropped_and_jumps_restart_but_fast_objects_are_believed(x, expected):
    x, frames = np.array(x, float), np.arange(len(x))
    outcomes, _ = Reach(2.0, 1.0, 30).follow(np.array([0, len(x)]), frames, x, 0 * x, zone_edges(None))
    assert (
        "".join({slips.SLIP: ".", slips.CONTINUES: "c", slips.RESTARTS: "R"}[o] for o in outcomes) == expected
    )


def test_the_tree_and_the_walk_follow_the_papers_rules():
    rng = np.random.default_rng(0)

    def wanderers():
        x, y = rng.choice([-1.0, 1.0], (2, 150, 5)).cumsum(axis=2).repeat(3, axis=2).reshape(2, -1)
        rows = pl.DataFrame(
            {"frame": np.tile(np.arange(15), 150), "id": np.arange(150).repeat(15), "x": x, "y": y}
        )
        return read_tracks(rows.with_columns(alarm=(pl.col("x") + pl.col("y") >= 8).any().over("id")))

    def paths(tracks):
        return map(tuple, model.clusters_of(model.slicer.cut_whole(tracks)).reshape(150, 5).tolist())

    train, test = wanderers(), wanderers()
    classifier = NaryTreeClassifier(slice_frames=3, paper=True).fit(train)
    model, taken, alarmed = classifier.model_, Counter(), Counter()
    for path, alarm in zip(paths(train), train.rows["alarm"][::15], strict=True):
        for depth in range(6):
            taken[path[:depth]] += 1
            alarmed[path[:depth]] += alarm
    nodes = {
        tuple(model.tree.path(node)): (n + a, a)
        for node, n, a in classifier.nodes()["node", "normal", "abnormal"].rows()
    }
    assert nodes == {path: (count, alarmed[path]) for path, count in taken.items()}
    verdicts = classifier.classify(test)
    for path, row in zip(paths(test), verdicts.to_dicts(), strict=True):
        judged = [path[:depth] for depth in range(1, 5)]
        unusual = "normal" if all(prefix in taken for prefix in judged) else "unusual"
        assert row["verdict"] == ("abnormal" if any(alarmed[prefix] for prefix in judged) else unusual)
        deepest = max((path[:depth] for depth in range(6) if path[:depth] in taken), key=len)
        assert row["p_abnormal"] == pytest.approx(alarmed[deepest] / taken[deepest])
    assert verdicts["verdict"].n_unique() == 3
