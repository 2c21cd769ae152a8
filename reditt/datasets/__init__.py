"""Named data sets. To add one, write a function that returns the sources of its splits, and list it in DATASETS."""

from collections.abc import Callable
from functools import partial

from reditt.data.splits import SplitSources
from reditt.datasets.actions import read_breakfast, read_multithumos
from reditt.datasets.easytpp import download_easytpp
from reditt.datasets.simulator import generate_simulated_dataset
from reditt.options import DataOptions

DATASETS: dict[str, Callable[[DataOptions], SplitSources]] = {
    "amazon": partial(download_easytpp, "amazon", "508e882349ce246c12e0cb288b456a11fb741b52"),
    "retweet": partial(download_easytpp, "retweet", "d2960029b7c5f6b154c9f1437140d49c3f8c0f0b"),
    "stackoverflow": partial(download_easytpp, "stackoverflow", "d356ab0d8bc4dd65f5e1f1f2ca9c0759bcfa7344"),
    "taobao": partial(download_easytpp, "taobao", "a96ec6dc7ef311ca45993af9c8a80f78ed08ae47"),
    "taxi": partial(download_easytpp, "taxi", "31af59ee1ae184b5b7abbf0094099b1172d66e2a"),
    "breakfast": read_breakfast,
    "multithumos": read_multithumos,
    "simulator": generate_simulated_dataset,
}
