"""The speeds of NVIDIA's cards, from their data sheets: 16-bit tensor TFLOPS, without sparsity.

Where a sheet gives only the figure with sparsity, this is half of it. Real work reaches only a part of these.
"""

from typing import NamedTuple


class Card(NamedTuple):
    tflops: float
    source: str
    has_bf16: bool = True


CARDS = {  # by EC2's name for each
    "T4": Card(tflops=65, source="NVIDIA T4 data sheet", has_bf16=False),
    "A10G": Card(tflops=70, source="NVIDIA A10G for AWS data sheet"),
    "L4": Card(tflops=121, source="NVIDIA L4 data sheet"),
    "V100": Card(tflops=125, source="NVIDIA V100 data sheet, SXM2", has_bf16=False),
    "A100": Card(tflops=312, source="NVIDIA A100 data sheet"),
    "L40S": Card(tflops=362, source="NVIDIA L40S data sheet"),
    "H100": Card(tflops=989, source="NVIDIA H100 data sheet, SXM"),
    "H200": Card(tflops=989, source="NVIDIA H200 data sheet, SXM"),
    "B200": Card(tflops=2250, source="NVIDIA HGX B200 data sheet"),
}
