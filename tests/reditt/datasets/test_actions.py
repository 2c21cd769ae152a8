"""Breakfast's annotation files, laid out as they are published."""

import pytest

import reditt
from reditt.datasets.actions import read_breakfast
from reditt.options import DataOptions


def write_annotations(directory, action):
    for recipe in ("tea", "milk"):
        (directory / recipe).mkdir(parents=True)
        for camera, action_count in [("cam01", 2), ("stereo01", 3), ("webcam01", 3)]:
            lines = [f"{10 * index + 1}-{10 * index + 10} {action} " for index in range(action_count)]
            (directory / recipe / f"P30_{camera}_P30_{recipe}.txt").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("root", "level", "expected"),
    [("", None, "reach_cup"), ("", "coarse", "take_cup"), ("segmentation_coarse", None, "take_cup")],
)
def test_one_level_and_one_camera(tmp_path, root, level, expected):
    write_annotations(tmp_path / "segmentation_coarse", "take_cup")
    write_annotations(tmp_path / "segmentation_fine", "reach_cup")
    train = read_breakfast(DataOptions(root=str(tmp_path / root), level=level))["train"]
    assert train[["sequence_id", "time", "type"]].to_numpy().tolist() == [
        [performance, time, expected] for performance in ("P30_milk", "P30_tea") for time in (1, 11, 21)
    ]


def test_unnamed_levels_are_not_merged(tmp_path):
    write_annotations(tmp_path / "a", "take_cup")
    write_annotations(tmp_path / "b", "reach_cup")
    with pytest.raises(reditt.InputError, match=r"the same video.*--data\.root"):
        read_breakfast(DataOptions(root=str(tmp_path)))
    with pytest.raises(reditt.InputError, match="has no segmentation_fine"):
        read_breakfast(DataOptions(root=str(tmp_path / "a"), level="fine"))
