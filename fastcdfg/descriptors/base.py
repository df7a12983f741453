"""What the pipeline asks of a descriptor."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from fastcdfg.video import Clip
from fastcdfg_kernels.arrays import Array


class Scene:
    """Turns one camera's descriptions into vectors that can be compared with another camera's.

    This one is for descriptions that are such vectors already.
    """

    def vectors(self, described: Array) -> Array:
        """A row of fixed width for each frame of one whole clip."""
        return described


class Descriptor(ABC):
    name: str
    precision: str | None  # None where the arithmetic is the user's

    is_cached = True
    is_thread_safe = False
    """Whether several clips should be described at once, each on a thread of its own."""

    uses_workers = False
    """Whether clips should be shared with worker processes, to which the descriptor is pickled."""

    min_deviation = 0.0
    """The least deviation that a column of training vectors is taken to have; see `with_min_deviation`."""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.precision})" if self.precision else self.name

    @abstractmethod
    def identity(self, clip: Clip) -> object:
        """As JSON values, everything besides the clip's content that changes its description."""

    @abstractmethod
    def describe(self, clips: Sequence[Clip]) -> Iterator[tuple[int, Array]]:
        """An array for every frame, in order and a batch at a time, with the index of the batch's clip."""

    @property
    def learns_scene(self) -> bool:
        """Whether a camera's vectors depend on its normal clips."""
        return type(self).fit_scene is not Descriptor.fit_scene

    def fit_scene(self, described: Sequence[Array]) -> Scene:
        """Learn a camera from the descriptions of its normal clips."""
        return Scene()
