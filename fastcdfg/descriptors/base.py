"""What the pipeline asks of a descriptor."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from fastcdfg.frames import Clip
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
    precision: str

    @abstractmethod
    def identity(self, clip: Clip) -> object:
        """As JSON values, everything besides the clip's content that changes its description."""

    @abstractmethod
    def describe(self, clips: Sequence[Clip]) -> Iterator[tuple[int, Array]]:
        """An array for every frame, in order and a batch at a time, with the index of the batch's clip."""

    def fit_scene(self, described: Sequence[Array]) -> Scene:
        """Learn a camera from the descriptions of its normal clips."""
        return Scene()
