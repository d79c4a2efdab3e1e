"""Trains the reference model, which is this repository's golden artifact."""

from circle import FOLDER, HIDDEN, Model, points


def train():
    start = points(seed=1, count=2 * HIDDEN)
    pairs = zip(start[::2], start[1::2], strict=True)
    model = Model([[a, b, c / 2, d / 2] for (a, b, _), (c, d, _) in pairs], 0.0)
    examples = points(seed=2, count=400)
    for epoch in range(60):
        rate = 0.1 / (1 + epoch / 10)
        for x, y, label in examples:
            # Hinge loss: only an example that is wrong, or barely right, moves the weights.
            # sealrun: no mutate, because no margin is exactly 1, so `>` would do the same
            if label * model.score(x, y) >= 1:
                continue
            step = rate * label  # sealrun: no mutate, because dividing by 1 or -1 is the same
            for unit, activation in zip(model.units, model.activations(x, y), strict=True):
                if activation > 0:
                    back = step * unit[3]
                    unit[0] += back * x
                    unit[1] += back * y
                    unit[2] += back
                    unit[3] += step * activation
            model.bias += step
    return model


if __name__ == "__main__":
    train().save(FOLDER)
