"""The pictures of a report."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from fastcdfg.tracks.model import VERDICTS, TrackModel
from fastcdfg.tracks.reporting.background import Backdrop
from fastcdfg.tracks.reporting.routes import Route
from fastcdfg.tracks.reporting.tables import SceneTables
from fastcdfg.tracks.trackset import Tracks

# These limits keep a page quick to draw, and its pictures readable.
MAX_DRAWN_TRACKS = 2_000
MAX_DRAWN_POINTS = 200
MAX_LAYER_PANELS = 60
MAX_LABELLED_TRACKS = 60

COLOURS = dict(zip(VERDICTS, ("#3b75af", "#e69f00", "#c1272d"), strict=True))
_RISK_COLOURS = LinearSegmentedColormap.from_list("risk", [COLOURS["normal"], COLOURS["abnormal"]])


@dataclass(frozen=True)
class SceneMap:
    """What every picture shares. y runs downward, as in an image."""

    model: TrackModel
    backdrop: Backdrop | None
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def around(cls, model: TrackModel, tracks: Tracks, backdrop: Backdrop | None) -> "SceneMap":
        corners = [np.quantile([tracks.x, tracks.y], [0.0005, 0.9995], axis=1)]
        if model.zone is not None:
            corners.append(np.reshape(model.zone.bounds, (2, 2)))
        if backdrop is not None:
            corners.append(np.array([(0, 0), backdrop.size]))
        low, high = np.vstack(corners).min(axis=0), np.vstack(corners).max(axis=0)
        margin = max(0.02 * (high - low).max(), 1e-9 * np.abs(high).max()) or 1.0
        return cls(model, backdrop, low - margin, high + margin)

    def prepare(self, axes: Axes) -> Axes:
        if self.backdrop is not None:
            width, height = self.backdrop.size
            axes.imshow(self.backdrop.image, extent=(0, width, height, 0), alpha=0.6, zorder=0)
        if self.model.zone is not None:
            for ring in shapely.get_rings(shapely.get_parts(self.model.zone)):
                axes.plot(*ring.xy, color="black", linestyle="--", linewidth=1.3, zorder=5)
        axes.set(xlim=(self.low[0], self.high[0]), ylim=(self.high[1], self.low[1]), aspect="equal")
        return axes

    @property
    def height_per_width(self) -> float:
        width, height = self.high - self.low
        return float(np.clip(height / width, 0.3, 1.3))

    def figure(self) -> tuple[Figure, Axes]:
        figure = Figure((9, 8 * self.height_per_width + 0.6), layout="constrained")
        return figure, self.prepare(figure.subplots())

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The clusters' mean positions and their covariances, in the scene's units."""
        clusters, (centres, scales) = self.model.layers.clusters, self.model.scaler.moments["layer"][:, :2]
        return clusters.means[:, :2] * scales + centres, clusters.covariances[:, :2, :2] * np.outer(
            scales, scales
        )


def _line(tracks: Tracks, track: int) -> np.ndarray:
    first, stop = tracks.starts[track : track + 2]
    rows = np.linspace(first, stop - 1, min(stop - first, MAX_DRAWN_POINTS)).astype(int)
    return np.column_stack([tracks.x[rows], tracks.y[rows]])


def _arrow(axes: Axes, line: np.ndarray, colour: str, size: float) -> None:
    """An arrowhead at the end of a line, along its last stretch, so that jitter does not turn it."""
    is_far = np.hypot(*(line - line[-1]).T) > abs(np.ptp(axes.get_xlim())) / 60
    if is_far.any():
        tail = line[-1] + (line[is_far][-1] - line[-1]) / 10
        style = {"arrowstyle": "-|>", "color": colour, "mutation_scale": size, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", (line[-1, 0], line[-1, 1]), tail, arrowprops=style, zorder=6)


def tracks_figure(scene: SceneMap, tracks: Tracks, verdicts: pl.DataFrame, listed: list[int]) -> Figure:
    """Each track of a small scene gets an id and an arrow. In a large one, only the `listed` tracks do."""
    figure, axes = scene.figure()
    labelled = list(range(len(tracks))) if len(tracks) <= MAX_LABELLED_TRACKS else listed
    drawn = np.zeros(len(tracks), bool)
    drawn[np.linspace(0, len(tracks) - 1, MAX_DRAWN_TRACKS).astype(int)] = drawn[labelled] = True
    alpha, width = float(np.clip(12 / np.sqrt(drawn.sum()), 0.3, 0.9)), 0.7 if len(tracks) > 200 else 1.2
    for verdict, colour in COLOURS.items():
        given = (verdicts["verdict"] == verdict).to_numpy()
        lines = [_line(tracks, track) for track in np.flatnonzero(given & drawn).tolist()]
        axes.add_collection(
            LineCollection(lines, colors=colour, linewidths=width, alpha=alpha), autolim=False
        )
        axes.plot([], [], color=colour, label=f"{verdict} ({given.sum():,})")
    for order, track in enumerate(labelled):
        line, colour = _line(tracks, track), COLOURS[verdicts["verdict"][track]]
        _arrow(axes, line, colour, 12)
        # Tracks share their ends, so the labels are staggered along them.
        place = line[int(len(line) * (0.3 + 0.65 * (order * 0.618 % 1)))]
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colour, "linewidth": 0.7}
        name = str(tracks.ids[track])[:12].encode("ascii", "replace").decode()
        axes.annotate(name, place, ha="center", va="center", fontsize=7, bbox=box, parse_math=False, zorder=7)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def paths_figure(scene: SceneMap, routes: list[Route]) -> Figure:
    figure, axes = scene.figure()
    for index, route in enumerate(routes):
        colour, width = f"C{index}", 1 + 5 * len(route.tracks) / len(routes[0].tracks)
        axes.plot(*route.points[:-1].T, color=colour, linewidth=width, alpha=0.85, zorder=4 - index / 100)
        for stop in (len(route.points) // 3, len(route.points)):
            _arrow(axes, route.points[:stop], colour, 14 + 4 * width)
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": colour}
        place = route.points[int(len(route.points) * (0.5 + 0.12 * (index % 4)))]
        label = f"{index + 1} ({len(route.tracks):,})"
        axes.annotate(label, place, ha="center", va="center", bbox=box, zorder=20 - index)
    return figure


def occupancy_figure(scene: SceneMap, tables: SceneTables) -> Figure:
    figure, axes = scene.figure()
    times, x, y = tables.occupancy_map(scene.low, scene.high)
    least = times[times > 0].min() if times.any() else 1.0
    norm = LogNorm(least, max(times.max(), 10 * least))
    mesh = axes.pcolormesh(x, y, np.ma.masked_equal(times.T, 0), norm=norm, cmap="viridis", alpha=0.85)
    ticks, label = LogLocator(subs=(1, 2, 5)), f"{tables.unit} spent in each cell"
    figure.colorbar(mesh, label=label, shrink=0.8, ticks=ticks, format="%g").minorticks_off()
    return figure


def timeline_figure(tables: SceneTables) -> Figure:
    figure, periods = Figure((9, 3), layout="constrained"), tables.occupancy
    axes, fps = figure.subplots(), tables.tracks.fps
    edges = np.append(periods["first_frame"], periods["last_frame"][-1] + 1)
    edges = (edges - 1) / fps if fps else edges
    axes.stairs(
        periods["max_objects"], edges, fill=True, color=COLOURS["normal"], alpha=0.25, label="most in view"
    )
    axes.stairs(periods["mean_objects"], edges, color=COLOURS["normal"], label="mean in view")
    if periods["max_in_zone"].sum():
        axes.stairs(
            periods["max_in_zone"], edges, fill=True, color=COLOURS["abnormal"], label="most in a zone"
        )
    axes.set(xlabel="seconds" if fps else "frame", ylabel="objects", xlim=(edges[0], edges[-1]))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def dwell_figure(tables: SceneTables) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    axes, times = figure.subplots(), tables.dwell[f"{tables.unit}_in_view"].to_numpy()
    longest = np.quantile(times, 0.99, method="higher")
    groups = [times[tables.dwell["verdict"].eq(verdict).to_numpy()].clip(max=longest) for verdict in COLOURS]
    axes.hist(
        groups,
        bins=40,
        range=(0, longest or 1),
        stacked=True,
        color=list(COLOURS.values()),
        label=list(COLOURS),
    )
    axes.set(xlabel=f"{tables.unit} in view (the last bar also holds any longer stays)", ylabel="tracks")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def layers_figure(scene: SceneMap) -> Figure:
    layers, tree = scene.model.layers, scene.model.tree
    shown, across = min(len(layers), MAX_LAYER_PANELS), min(len(layers), 4)
    down = -(-shown // across)
    figure = Figure((10, down * (10 / across * scene.height_per_width + 0.3)))
    figure.subplots_adjust(0.005, 0.005, 0.995, 1 - 0.3 / figure.get_figheight(), 0.03, 0.18)
    means, covariances = scene.places()
    circle = np.array([np.cos(angles := np.linspace(0, 2 * np.pi, 40)), np.sin(angles)])
    variances, directions = np.linalg.eigh(covariances)
    outlines = (directions * 2 * np.sqrt(variances.clip(0))[:, None] @ circle).transpose(0, 2, 1) + means[
        :, None
    ]
    abnormal, total = (
        np.bincount(tree.clusters + 1, n, len(means) + 1)[1:] for n in (tree.abnormal, tree.tracks)
    )
    for layer in range(shown):
        axes = scene.prepare(figure.add_subplot(down, across, layer + 1))
        rows = slice(layers.starts[layer], layers.starts[layer + 1])
        colours = _RISK_COLOURS(abnormal[rows] / total[rows].clip(1))
        shapes = PolyCollection(
            list(outlines[rows]), facecolors=colours * [1, 1, 1, 0.15], edgecolors=colours
        )
        axes.add_collection(shapes, autolim=False)
        for number, mean in enumerate(means[rows], 1):
            axes.text(mean[0], mean[1], str(number), fontsize=6, ha="center", va="center", clip_on=True)
        axes.set(xticks=[], yticks=[])
        axes.set_title(f"Layer {layer + 1}: {total[rows].sum():,.0f} tracks", fontsize=9, y=1, pad=3)
    return figure
