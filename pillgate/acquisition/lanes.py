"""Where the lanes lie in the picture."""

from dataclasses import dataclass, replace

from pillgate.acquisition.blobs import Box


@dataclass(frozen=True)
class Lanes:
    """Equal lanes between two columns, which may be out of view."""

    count: int
    left: int
    right: int
    is_reversed: bool = False  # lane 0 is on the right

    @property
    def px_per_lane(self) -> float:
        return (self.right - self.left) / self.count

    def holds(self, box: Box) -> bool:
        return self.left <= box.left and box.right <= self.right

    def placed(self, box: Box) -> Box:
        """With columns counted from lane 0's outer edge. What lies beside the lanes blocks the nearest."""
        width = self.right - self.left
        left = min(max(box.left - self.left, 0), width - 1)
        right = min(max(box.right - self.left, left + 1), width)
        if self.is_reversed:
            left, right = width - right, width - left
        return replace(box, left=left, right=right)
