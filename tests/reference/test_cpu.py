from circle import Model, points
from train import train


def test_the_model_classifies_unseen_points(record_property):
    model, unseen = Model.load(), points(seed=3, count=1000)
    accuracy = sum(label * model.score(x, y) > 0 for x, y, label in unseen) / len(unseen)
    record_property("accuracy", accuracy)
    assert accuracy > 0.95


def test_the_centre_is_inside_and_the_corners_are_not():
    model = Model.load()
    assert model.score(0, 0) > 0
    assert all(model.score(x, y) < 0 for x in (-1, 1) for y in (-1, 1))


def test_training_again_gives_the_same_weights(tmp_path):
    train().save(tmp_path)
    assert Model.load(tmp_path) == Model.load()
