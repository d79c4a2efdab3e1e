"""A tiny classifier that tells whether a point lies inside a circle.

It uses only addition and multiplication, in a fixed order, so training gives the same bytes on
every machine and in every Python.
"""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent / "model"
HIDDEN = 12


def points(seed, count):
    """Points in the square around the origin, each with +1 inside the circle and -1 outside."""
    state = seed
    coordinates = []
    for _ in range(2 * count):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        coordinates.append((state >> 40) / 2**23 - 1)
    pairs = zip(coordinates[::2], coordinates[1::2], strict=True)
    # sealrun: no mutate, because no point lies exactly on the circle, so `<=` would do the same
    return [(x, y, 1 if x * x + y * y < 0.6 else -1) for x, y in pairs]


@dataclass
class Model:
    """One hidden layer. Each unit is [weight of x, weight of y, bias, weight in the output]."""

    units: list
    bias: float

    def activations(self, x, y):
        return [max(a * x + b * y + c, 0.0) for a, b, c, _ in self.units]

    def score(self, x, y):
        # `sum` rounds differently from Python 3.12 on.
        total = self.bias
        for unit, activation in zip(self.units, self.activations(x, y), strict=True):
            total += unit[3] * activation
        return total

    def packed(self):
        """Little-endian float32: the units, then the bias."""
        values = [value for unit in self.units for value in unit] + [self.bias]
        return struct.pack(f"<{len(values)}f", *values)

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"hidden": len(self.units)}) + "\n")
        (folder / "weights.bin").write_bytes(self.packed())

    @classmethod
    def load(cls, folder=FOLDER):
        hidden = json.loads((folder / "config.json").read_text())["hidden"]
        values = struct.unpack(f"<{4 * hidden + 1}f", (folder / "weights.bin").read_bytes())
        return cls([list(values[4 * i : 4 * i + 4]) for i in range(hidden)], values[-1])
