"""The video action data sets Breakfast and MultiTHUMOS, from their published annotation files."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from common.errors import InputError
from reditt.data.splits import SplitSources
from reditt.options import DataOptions

BREAKFAST_URL = "https://serre-lab.clps.brown.edu/resource/breakfast-actions-dataset/"
BREAKFAST_LINE = r"(?P<start>\d+)-\d+\s+(?P<action>\S+)"
BREAKFAST_FILE = r"P(?P<person>\d+)_(?:.*_P\d+_)?(?P<recipe>[a-zA-Z]+)"
LAST_TEST_PERSON = 15  # P03 to P15 are Breakfast's first official test split
LAST_DEV_PERSON = 20
MULTITHUMOS_URL = "https://ai.stanford.edu/~syyeung/everymoment.html"
MULTITHUMOS_LINE = r"(?P<video>video_(?P<subset>validation|test)_\d+)\s+(?P<start>\d+\.?\d*)\s+\d+\.?\d*"


class Action(NamedTuple):
    split: str
    sequence_id: str
    time: float
    type: str


def read_breakfast(options: DataOptions) -> SplitSources:
    """Return one sequence per performance, at one level of annotation, split by person."""
    annotations = _read_annotations(options, "Breakfast", BREAKFAST_URL, BREAKFAST_LINE)
    paths_by_name: dict[str, Path] = {}
    performances: dict[str, list[Action]] = {}
    for path in _select_level(list(annotations), options):
        if not (name := re.match(BREAKFAST_FILE, path.name)):
            raise InputError(f"The name of {path} is not of the form P03_cam01_P03_cereals.txt.")
        if (duplicate := paths_by_name.setdefault(path.name, path)) != path:
            raise InputError(
                f"{duplicate} and {path} annotate the same video. Pass one level's directory as --data.root."
            )
        person = int(name["person"])
        split = "test" if person <= LAST_TEST_PERSON else "dev" if person <= LAST_DEV_PERSON else "train"
        performance = f"P{name['person']}_{name['recipe']}"
        # Several cameras record each performance, and some of the recordings are truncated.
        if len(annotations[path]) > len(performances.get(performance, [])):
            performances[performance] = [
                Action(split, performance, int(line["start"]), line["action"]) for line in annotations[path]
            ]
    return _group_by_split([action for actions in performances.values() for action in actions])


def _select_level(paths: list[Path], options: DataOptions) -> list[Path]:
    """Return the files of one level. The innermost directory that names a level, such as segmentation_fine, has it."""
    paths_by_level: dict[str | None, list[Path]] = {}
    for path in paths:
        levels = re.findall(r"(?<![a-z])(fine|coarse)(?![a-z])", str(path.absolute()).lower())
        paths_by_level.setdefault(levels[-1] if levels else None, []).append(path)
    if options.level is None:
        return paths_by_level.get("fine") or paths_by_level.get("coarse") or paths
    if options.level not in paths_by_level:
        raise InputError(f"--data.level is {options.level}, but {options.root} has no segmentation_{options.level}.")
    return paths_by_level[options.level]


def read_multithumos(options: DataOptions) -> SplitSources:
    """Each file lists the occurrences of one action class."""
    actions = [
        Action("test" if line["subset"] == "test" else "train", line["video"], float(line["start"]), path.stem)
        for path, lines in _read_annotations(options, "MultiTHUMOS", MULTITHUMOS_URL, MULTITHUMOS_LINE).items()
        for line in lines
    ]
    return _group_by_split(actions)


def _read_annotations(options: DataOptions, name: str, url: str, pattern: str) -> dict[Path, list[re.Match[str]]]:
    """Match `pattern` to each line of the text files under `options.root`. A file without any match is skipped."""
    annotations = {}
    for path in sorted(Path(options.root).expanduser().rglob("*.txt")) if options.root else []:
        lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
        matches = [re.fullmatch(pattern, line) for line in lines]
        if any(matches) and not all(matches):
            raise InputError(f"{path} has a line that is not an annotation: '{lines[matches.index(None)]}'.")
        if any(matches):
            annotations[path] = [match for match in matches if match]
    if not annotations:
        raise InputError(f"Get the annotations of {name} from {url}, and pass their directory as --data.root.")
    return annotations


def _group_by_split(actions: list[Action]) -> SplitSources:
    return {str(split): events for split, events in pd.DataFrame(actions).groupby("split")}
