"""The sources that a pickle of 5473ce0 may name. On opening, each turns into the one that does its job now."""

from typing import Any

from framework.datasets.sources import images, objects, stream

State = dict[str, Any]


class Images(images.Images):
    def __setstate__(self, state: State) -> None:
        labels = {"y": state.pop("labels")} if "labels" in state else {}
        added = {"background": None, "image_shape": state["fields"]["x"].shape, "columns": {"x": self} | labels}
        _become(self, images.Images, state | added)


class Examples(objects.Items):
    def __setstate__(self, state: State) -> None:
        added = {"items": state.pop("examples"), "convert": _converter(state, single=True), "length": 1}
        _become(self, objects.Items, state | added | {"latest": (-1, {})})


class Batches(objects.Items):
    def __setstate__(self, state: State) -> None:
        del state["count"]
        added = {"items": state.pop("batches"), "convert": _converter(state), "latest": state.pop("_latest")}
        _become(self, objects.Items, state | added)


class Stream(stream.Stream):
    def __setstate__(self, state: State) -> None:
        del state["one_shot"], state["_unfinished"]  # a stream in the middle of a pass could not be pickled
        added = {"convert": _converter(state), "single": False, "unread": None, "unfinished": None}
        _become(self, stream.Stream, state | added)


class _SparseRows:
    def __setstate__(self, state: State) -> None:
        _become(self, type(state["matrix"]), dict(vars(state["matrix"])))


def _converter(state: State, single: bool = False) -> objects.Converter:
    convert = objects.Converter(state.pop("names"), single)
    convert.fields = state["fields"]
    return convert


def _become(instance: object, kind: type, state: State) -> None:
    instance.__class__ = kind
    vars(instance).update(state)
