"""The work of a pass, and its estimated time on a GTX 1660 Ti."""

from dataclasses import dataclass, replace

# The card's ratings, and the fraction of each that is assumed to be reached.
BYTES_PER_S = 0.7 * 288e9
FETCHES_PER_S = 0.7 * 170e9
SHADER_OPERATIONS_PER_S = 0.5 * 2.7e12
NET_MULTIPLY_ADDS_PER_S = 0.35 * 2.7e12
SAMPLE_COMPRESSION = 0.5  # the fraction of a multisampled texture's bytes that is transferred
OVERDRAW = 1.5  # fragments per pixel in a pass that draws meshes
FRAME_ALLOWANCE_MS = 0.36  # for vertex processing, fast clears and launching passes


@dataclass(frozen=True)
class PassWork:
    name: str
    invocation_count: float = 0.0  # of its shader
    byte_count: float = 0.0
    fetch_count: float = 0.0
    operation_count: float = 0.0  # a multiply-add is one
    is_inference: bool = False

    def scale_by(self, factor: float) -> "PassWork":
        return replace(self, **{name: factor * getattr(self, name) for name in _COUNT_FIELDS})

    def __add__(self, other: "PassWork") -> "PassWork":
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in _COUNT_FIELDS})

    def estimate_time_ms(self) -> float:
        """A shader's transfers, fetches and arithmetic overlap. A net's are assumed not to."""
        transfer_s = self.byte_count / BYTES_PER_S
        if self.is_inference:
            return 1000 * (transfer_s + self.operation_count / NET_MULTIPLY_ADDS_PER_S)
        return 1000 * max(transfer_s, self.fetch_count / FETCHES_PER_S, self.operation_count / SHADER_OPERATIONS_PER_S)


_COUNT_FIELDS = ("invocation_count", "byte_count", "fetch_count", "operation_count")
