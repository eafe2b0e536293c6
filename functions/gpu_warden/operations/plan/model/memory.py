"""How much GPU memory a model needs."""

from dataclasses import dataclass
from enum import StrEnum

BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1, "int8": 1, "int4": 0.5}  # of one weight
TRAINING_BYTES = 16  # fp32 weights, gradients, and Adam's two moments. Mixed precision comes to the same.
LORA_SHARE = 0.01  # the adapters, as a share of the model
HEADROOM = 0.2  # for activations and caches, which depend on batch size and context length


class Method(StrEnum):
    FULL = "full"
    LORA = "lora"
    INFERENCE = "inference"


@dataclass(frozen=True, kw_only=True)
class Model:
    parameters: float
    precision: str
    method: Method

    @property
    def bytes_a_parameter(self) -> float:
        if self.method is Method.FULL:
            return TRAINING_BYTES
        return BYTES[self.precision] + (LORA_SHARE * TRAINING_BYTES if self.method is Method.LORA else 0)

    @property
    def state_gb(self) -> float:
        return self.parameters * self.bytes_a_parameter / 1e9

    @property
    def needed_gb(self) -> float:
        return self.state_gb * (1 + HEADROOM)

    def arithmetic(self) -> str:
        what = {
            Method.FULL: "weights 4, gradients 4, Adam 8",
            Method.LORA: f"{self.precision} weights, and {TRAINING_BYTES} bytes for adapters of {LORA_SHARE:.0%}",
            Method.INFERENCE: f"{self.precision} weights",
        }
        return (
            f"{self.parameters / 1e9:,g} billion parameters x {self.bytes_a_parameter:g} bytes ({what[self.method]}) "
            f"= {self.state_gb:,.1f} GB. With {HEADROOM:.0%} for activations and caches: {self.needed_gb:,.1f} GB."
        )
