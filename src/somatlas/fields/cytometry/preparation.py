"""From recordings to cells that can be compared: the same channels, compensated once, and transformed alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from somatlas.atlas.encode.options import Names
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators.storage import read_array
from somatlas.fields.cytometry import compensation, panel, transforms
from somatlas.fields.cytometry.compensation import Spillover, Unmixing
from somatlas.fields.cytometry.panel import Channel
from somatlas.fields.cytometry.recordings import Recording, order_by_name, probe
from somatlas.io.archive import State
from somatlas.io.tables.table import Table
from somatlas.io.words import listed, quoted

_TRAINED_SPAN = 5  # a linear channel that is trained on gets about the span of a transformed one


class Choices(NamedTuple):
    """The user's options for the channels. `CytometryAtlas` documents them. The `others` are the further columns."""

    sheet: Table | None
    columns: Names | None
    show: Names | None
    ignore: Names | None
    label: str | None
    transforms: Mapping[str, str] | None
    others: Table


class Reader(NamedTuple):
    """Prepares one recording, whose channels with these `indices` are the map's. It lacks those with -1."""

    recording: Recording
    indices: np.ndarray
    unmixing: Unmixing | None
    transforms: Sequence[str]

    def prepare(self, cells: np.ndarray) -> np.ndarray:
        """Turn what the recording reads into an array of shape (n_channels, n_cells), with NaN for what is missing."""
        values = np.ascontiguousarray(cells.T)
        values[np.isinf(values)] = np.nan
        with np.errstate(invalid="ignore", over="ignore"):
            if self.unmixing is not None:
                self.unmixing.apply(values)
            if not np.array_equal(self.indices, np.arange(len(values))):
                values = values[self.indices]
                values[self.indices < 0] = np.nan
            for transform, channel in zip(self.transforms, values, strict=True):
                transforms.apply_transform(transform, channel)
        return values


@dataclass(frozen=True)
class Preparation:
    """What a model does to any recording. `takes_raw` is whether the training cells were not transformed yet.

    `usual` holds the remarks on the training files, which the notes on new files do not repeat.
    """

    channels: Sequence[Channel]
    takes_raw: bool
    compensate: bool | None
    spillover: Spillover | None
    usual: Sequence[str] = ()

    @classmethod
    def fit(
        cls, recordings: Sequence[Recording], choices: Choices, compensate: bool | None, spillover: Spillover | None
    ) -> tuple[Self, list[Reader], list[str]]:
        """Settle the channels, their roles and their transforms. Also returns the readers, and notes."""
        first = recordings[order_by_name(recordings)[0]]
        channels = panel.find_channels(first)
        if choices.sheet is not None:
            channels = panel.apply_sheet(channels, choices.sheet)
        trained = None if choices.columns is None else panel.select(channels, choices.columns, "columns")
        shown = panel.select(channels, choices.show, "show", choices.others)
        all_channels = [*channels, *(own for recording in recordings for own in panel.find_channels(recording))]
        ignored = panel.select(all_channels, choices.ignore, "ignore", choices.others)
        for j in panel.select(channels, choices.label, "label", choices.others):
            channels[j] = replace(channels[j], role=panel.LABEL, is_signal=False)
        channels = panel.choose_roles(channels, trained, shown, ignored)
        takes_all = choices.sheet is None and choices.columns is None
        notes = _check_same_markers(recordings, first, channels, takes_all, {all_channels[j] for j in ignored})

        cells = probe(first)
        tops = np.maximum(first.tops, cells.max(axis=0))
        signals = _find_signals(channels)
        top = float(tops[signals].max(initial=0))
        takes_raw = not transforms.is_transformed(first, cells[:, signals])
        default, kind = (
            transforms.choose_transform(first, channels, cells[:, signals], top) if takes_raw else ("none", "")
        )
        given = _resolve_transforms(channels, choices.transforms, top)
        for j, channel in enumerate(channels):
            own = default if channel.is_signal else "none"
            if channel.role == panel.TYPE and not channel.is_signal and np.abs(cells[:, j]).max() > 4 * _TRAINED_SPAN:
                own = f"linear:{float(f'{tops[j] / _TRAINED_SPAN:.1g}'):g}"
            if channel.transform:
                own = transforms.check_transform(channel.transform, "panel", top)
            channels[j] = replace(channel, transform=given.get(j, own))
        if any(channels[j].transform == default and j not in given for j in signals):
            done = f"Taken as {kind}, so the markers are the {transforms.describe_transform(default)}"
            start = done if takes_raw else "The markers are transformed already, and are taken as they are"
            notes.append(Message(start, ". ", Parameter("transforms"), " sets another transform."))
        preparation = cls(channels, takes_raw, compensate, spillover)
        readers, remarks = preparation._examine(recordings, is_training=True)
        return replace(preparation, usual=[*map(str, remarks)]), readers, _list_remarks(remarks, len(readers)) + notes

    def make_readers(self, recordings: Sequence[Recording]) -> tuple[list[Reader], list[str]]:
        """Return a reader for each new recording, and notes on how they differ from those of the training."""
        readers, remarks = self._examine(recordings, is_training=False)
        return readers, _list_remarks({key: remarks[key] for key in remarks if key not in self.usual}, len(readers))

    def _examine(self, recordings: Sequence[Recording], is_training: bool) -> tuple[list[Reader], dict[str, list[str]]]:
        """Return the readers, and for each remark on compensation or on channels the recordings that it holds for."""
        readers, remarks, verdicts = [], defaultdict(list), []
        for recording in recordings:
            indices = np.array(panel.match_channels(self.channels, panel.find_channels(recording)))
            self._require_trained(recording, indices)
            cells = probe(recording)
            signals = [i for i in indices[_find_signals(self.channels)] if i >= 0]
            is_raw = not transforms.is_transformed(recording, cells[:, signals])
            own_transforms = [channel.transform for channel in self.channels]
            if is_raw != self.takes_raw:
                if is_training or is_raw or recording.keywords:
                    raise self._refuse_scale(recording, is_raw)
                own_transforms = ["none"] * len(indices)
                remarks["The markers are transformed already, and are taken as they are"].append(recording.name)
            unmixing, shows_spill, remark = self._judge_compensation(recording, cells, is_raw)
            readers.append(Reader(recording, indices, unmixing, own_transforms))
            verdicts.append((shows_spill, remark))
            lacking = [quoted(channel.name) for channel, i in zip(self.channels, indices, strict=True) if i < 0]
            on_lacking = [f"No values for {listed(lacking)}"] if lacking else []
            for note in (*recording.notes, *on_lacking):
                remarks[str(note).removesuffix(".")].append(recording.name)

        # A file without bright cells cannot tell whether it was compensated, and goes with the others.
        told = {shows_spill for shows_spill, _ in verdicts} - {None}
        for i, (shows_spill, remark) in enumerate(verdicts):
            if readers[i].unmixing is not None and (shows_spill is False or told == {False}):
                readers[i] = readers[i]._replace(unmixing=None)
                remark = Message(
                    "Not compensated again, as the values show no spill any more. ",
                    *(Parameter("compensate", True), " overrides that"),
                )
            remarks[remark].append(recordings[i].name)
        return readers, remarks

    def to_state(self) -> State:
        state: State = {"channels": [*map(asdict, self.channels)], "takes_raw": self.takes_raw, "usual": self.usual}
        return state | ({} if self.spillover is None else self.spillover._asdict())

    @classmethod
    def from_state(cls, state: State, compensate: bool | None) -> Self:
        channels = [Channel(**fields) for fields in state["channels"]]
        for channel in channels:
            if not all(
                isinstance(text, str) for text in (channel.name, channel.detector, channel.marker, channel.role)
            ):
                raise InputError("its channels have no names")
            if transforms.check_transform(channel.transform, "transforms", 1) != channel.transform:
                raise InputError("the transform of one of its channels is not valid")
        spillover = None
        if "matrix" in state:
            detectors = [*map(str, state["detectors"])]
            spillover = Spillover(detectors, read_array(state, "matrix", (len(detectors),) * 2))
        return cls(channels, bool(state["takes_raw"]), compensate, spillover, [*map(str, state["usual"])])

    def _judge_compensation(
        self, recording: Recording, cells: np.ndarray, is_raw: bool
    ) -> tuple[Unmixing | None, bool | None, str]:
        """Return what would compensate a recording, whether its values show spill, and a note."""
        has_matrix = self.spillover is not None or any(key in recording.keywords for key in compensation.KEYWORDS)
        if self.compensate is False:
            return None, None, "Not compensated, as asked" if has_matrix else ""
        if not self.compensate and has_matrix and (not is_raw or compensation.is_marked_compensated(recording)):
            why = "the channels' names say that they are" if is_raw else "that comes before the transform"
            return None, None, f"Not compensated again, as {why}"
        if (spillover := self.spillover or compensation.read_keyword(recording)) is None:
            if self.compensate:
                start = Parameter("compensate", True), f" needs a matrix, and {recording.name} has none. Give one with "
                raise InputError(*start, Parameter("spillover"), ".")
            is_flow = is_raw and any(channel.role == panel.SCATTER for channel in self.channels)
            advice = Message("Not compensated, for lack of a spillover matrix. ", Parameter("spillover"), " gives one")
            return None, None, advice if is_flow else ""
        if (unmixing := compensation.prepare_unmixing(recording, spillover)) is None:
            return None, None, "Not compensated, as the spillover matrix has no spill"
        source = "the file's own spillover matrix" if self.spillover is None else "the given spillover matrix"
        note = Message(f"Compensated by {source}. ", Parameter("compensate", False), " leaves that out")
        return unmixing, True if self.compensate else compensation.shows_spill(cells, unmixing), note

    def _require_trained(self, recording: Recording, indices: np.ndarray) -> None:
        lacking = [own for own, i in zip(self.channels, indices, strict=True) if i < 0 and own.is_trained]
        if lacking:
            has = listed([panel.spell_channel(own) for own in panel.find_channels(recording) if own.is_signal], 12)
            needs = listed([*map(panel.spell_channel, lacking)])
            raise InputError(f"The map needs {needs}, which {recording.name} lacks. It has {has or 'no markers'}.")

    def _refuse_scale(self, recording: Recording, is_raw: bool) -> InputError:
        own, others = ("raw", "transformed") if is_raw else ("transformed", "raw")
        return InputError(
            f"The values in {recording.name} are {own}, and the map's other cells were read as {others} ones. "
            "They are not on one scale. Use raw files throughout, or files that were all transformed alike."
        )


def _list_remarks(remarks: Mapping[str, list[str]], n_recordings: int) -> list[str]:
    return [
        Message("" if len(names) == n_recordings else f"{listed(names, 3)}: ", remark, ".")
        for remark, names in remarks.items()
        if remark
    ]


def _find_signals(channels: Sequence[Channel]) -> list[int]:
    return [j for j, channel in enumerate(channels) if channel.is_marker and channel.is_signal]


def _resolve_transforms(channels: Sequence[Channel], given: Mapping[str, str] | None, top: float) -> dict[int, str]:
    """Return the user's transform by channel. ``*`` stands for the signals, and a channel's own name overrides it."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(Parameter("transforms"), f" takes a mapping from channels to transforms, not {quoted(given)}.")
    signals = {j for j, channel in enumerate(channels) if channel.is_signal}
    return {
        j: transforms.check_transform(text, "transforms", top)
        for names, text in sorted((given or {}).items(), key=lambda entry: (entry[0] != "*", "*" not in entry[0]))
        for j in (signals if names == "*" else panel.select(channels, names, "transforms"))
    }


def _check_same_markers(
    recordings: Sequence[Recording],
    first: Recording,
    channels: Sequence[Channel],
    takes_all: bool,
    ignored: set[Channel],
) -> list[str]:
    """Refuse files whose markers differ from those of the `first`. Returns notes on further channels that do."""
    spare: dict[str, None] = {}
    for recording in recordings:
        others = panel.find_channels(recording)
        indices = panel.match_channels(channels, others)
        matched = set(indices)
        extra = [own for i, own in enumerate(others) if i not in matched]
        lacks = [own for own, i in zip(channels, indices, strict=True) if i < 0 and own.is_trained]
        adds = [own for own in extra if own.is_trained and takes_all and own not in ignored]
        if lacks or adds:
            parts = (("lacks", lacks), ("has", adds or [own for own in extra if own.is_marker]))
            faults = " and ".join(f"{verb} {listed([*map(panel.spell_channel, own)])}" for verb, own in parts if own)
            raise InputError(
                f"The files' markers differ. Beside {first.name}, {recording.name} {faults}. Leave these out with ",
                *(Parameter("ignore"), ", or say in a ", Parameter("panel"), " sheet what each detector holds."),
            )
        spare |= dict.fromkeys(quoted(own.name) for own in extra)
    return [f"Not read, as {first.name} lacks them: {listed([*spare])}."] if spare else []
