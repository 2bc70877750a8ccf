"""The panel: what each channel measures, whether it is trained on, and which one of another file is the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from somatlas.atlas.encode.options import Names
from somatlas.errors import InputError, Parameter
from somatlas.fields.cytometry.recordings import Recording
from somatlas.io.output.write import as_text
from somatlas.io.tables.batches import group_indices
from somatlas.io.tables.table import Table
from somatlas.io.words import distinct_names, listed, match_key, name_key, quoted

TYPE, STATE = "type", "state"  # the roles of markers. Any other role says why a channel is neither.
EMBEDDED, IGNORED, LABEL, SCATTER = "embedding", "ignored", "the label, shown and scored", "scatter"
_TWIN = "another channel has the same signal"
_COMPENSATED = re.compile(r"(?i)^(?:(?:fj)?comp-(.*)|<(.*)>)$")
_ISOTOPE = r"(?:\d{2,3}[A-Z][a-z]?|[A-Z][a-z]?\d{2,3}(?:D[id])?)"
_MASS_TAG = re.compile(r"\d{2,3}[A-Z][a-z]?(?:[_ -]+|$)")
# Channels that hold no fluorescence and no ion counts, by their detector's name.
_NO_SIGNAL = {
    "time": r"time.*|hdr-t",
    SCATTER: r"([a-z]{1,6}[ -]?)?(fsc|ssc)([^a-z].*)?|(fs|ss)( .*)?|(forward|side).scatter.*|lightloss.*",
    "the instrument's own": r"(event|cell).?(length|#|number|id|count)|center|offset|width|residual|hdr-.*|doublet|"
    r"file.?(num|number|id).*|sample.?id|original_id|.*-w(idth)?",
    "from an earlier analysis": r"(input_)?som_.*|flowsom.*|(opt.?|t.?|fit.?)sne.*|umap.*|(meta)?cluster.*",
}
# Signals that tell good events from bad ones, by either name.
_NO_PHENOTYPE = {
    "DNA": r"(.*[_ ])?dna.?\d?|ir19[13](d[id])?|19[13]ir|hoechst.*",
    "beads": r"(.*[_ ])?(eq.?)?beads?.?\d*",
    "barcode": r"(.*[_ ])?(bc|barcode).?\d*",
    "viability": r"(.*[_ ])?(l.?d|live.*|dead|viab.*|cisplatin.*|zombie.*|dapi|7.?aad|pi)([_ ].*)?",
    "background": r"(.*[_ ])?(bckg|background|empty|blank|unused).*",
}
_SHEET_COLUMNS = {
    "marker": ("antigen", "marker", "target", "antibody", "protein", "desc", "description", "name"),
    "class": ("markerclass", "class", "markertype", "type", "role", "use", "cluster", "clustering"),
    "cofactor": ("cofactor",),
}
_CLASSES = {
    **dict.fromkeys(["type", "lineage", "yes", "true", "1", "x"], TYPE),
    **dict.fromkeys(["state", "functional", "function"], STATE),
    **dict.fromkeys(["none", "no", "false", "0", "ignore", "na", ""], "not used by the panel"),
}


@dataclass(frozen=True)
class Channel:
    """A column of the cells. Model files store these fields.

    Attributes
    ----------
    name : str
        The column's: that of its marker, or else that of its `detector`.
    marker : str
        What the first file calls the marker, if anything.
    is_signal : bool
        Whether it holds fluorescence or ion counts, which are transformed.
    is_listed : bool
        Whether a panel sheet says what its detector holds, whatever the files call it.
    """

    name: str
    detector: str
    marker: str
    role: str
    is_signal: bool
    is_listed: bool = False
    transform: str = ""

    @property
    def is_marker(self) -> bool:
        return self.role in (TYPE, STATE)

    @property
    def is_trained(self) -> bool:
        return self.role in (TYPE, EMBEDDED)

    @property
    def short_name(self) -> str:
        """The name without a metal in front, as in ``141Pr_CD3``."""
        tag = _MASS_TAG.match(self.name)
        return (tag and self.name[tag.end() :]) or self.name

    @property
    def aliases(self) -> set[str]:
        """The names by which an option or a panel sheet may refer to it."""
        return {self.name, self.short_name, self.marker, self.detector} - {""}


class _NameIndex:
    """Looks up channels by any of their aliases."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels = channels
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for j, channel in enumerate(channels):
            for key in set(map(name_key, channel.aliases)):
                self._by_key[key].append(j)

    def find(self, name: str) -> list[int]:
        """Return the indices of the channels that go by a `name`, in which ``*`` stands for any text."""
        if "*" not in name:
            return self._by_key.get(name_key(name), [])
        pattern = re.sub(r"[\[?]", r"[\g<0>]", match_key(name))
        return [
            j
            for j, channel in enumerate(self._channels)
            if any(fnmatchcase(match_key(alias), pattern) for alias in channel.aliases)
        ]


def strip_compensation(detector: str) -> str:
    """Return a detector's name without the mark that FlowJo gives to a compensated channel."""
    found = _COMPENSATED.match(detector)
    return detector if found is None else found[1] or found[2] or detector


def is_mass_detector(detector: str) -> bool:
    return re.search(rf"{_ISOTOPE}\)?D[id]$|\(\d+:\d+\)D[id]$", detector) is not None


def find_channels(recording: Recording) -> list[Channel]:
    """Name a recording's channels, and give each the role that its names suggest."""
    pairs = [*zip(recording.detectors, recording.markers, strict=True)]
    repeats = Counter(marker for _, marker in pairs)
    names = [f"{marker} ({own})" if marker and repeats[marker] > 1 else marker or own for own, marker in pairs]
    names = distinct_names([name or f"channel_{j + 1}" for j, name in enumerate(names)])
    n_embedded = getattr(recording, "n_embedded", 0)
    channels = []
    for j, (name, (detector, marker)) in enumerate(zip(names, pairs, strict=True)):
        if j >= len(names) - n_embedded:
            channels.append(Channel(name, detector, "", EMBEDDED, False))
            continue
        is_named = name_key(marker) != name_key(strip_compensation(detector)) and not _MASS_TAG.fullmatch(marker)
        role = _match_role(_NO_SIGNAL, strip_compensation(detector))
        own_role = role or _match_role(_NO_PHENOTYPE, detector, marker) or (STATE if n_embedded else TYPE)
        channels.append(Channel(name, detector, marker if is_named else "", own_role, role is None))
    return _leave_out_spares(channels)


def apply_sheet(channels: Sequence[Channel], sheet: Table) -> list[Channel]:
    """Give the channels the names, classes and cofactors of a panel sheet. A marker that it lacks is left out."""
    cells = {name: [cell.strip() for cell in as_text(sheet.cells(name)).fill_null("")] for name in sheet.names}
    index = _NameIndex(channels)
    by_detector = group_indices([name_key(channel.detector) for channel in channels])

    def count_matches(name: str) -> tuple[int, int]:
        found = [cell for cell in cells[name] if cell and index.find(cell)]
        return len(found), sum(name_key(cell) in by_detector for cell in found)

    key = max(sheet.names, key=count_matches)
    if not count_matches(key)[0]:
        known = listed([quoted(channel.detector) for channel in channels], 12)
        raise InputError(Parameter("panel"), f" names none of the channels, which are {known}.")
    found = {
        purpose: next((cells[title] for title in map(sheet.find, names) if title and title != key), None)
        for purpose, names in _SHEET_COLUMNS.items()
    }
    result = [replace(channel, role="not in the panel") if channel.is_marker else channel for channel in channels]
    for row, name in enumerate(cells[key]):
        marker, kind, cofactor = ("" if column is None else column[row] for column in found.values())
        if (role := _CLASSES.get(kind.lower())) is None:
            fault = f" has the class {quoted(kind)} in {sheet.place(row)}. It knows type, state and none."
            raise InputError(Parameter("panel"), fault)
        matches = by_detector.get(name_key(name)) or (index.find(name) if name else [])
        if not matches and name and (role in (TYPE, STATE) or found["class"] is None):
            raise InputError(Parameter("panel"), f" lists {quoted(name)} in {sheet.place(row)}, which is no channel.")
        for j in matches:
            own = channels[j]
            if found["class"] is None:
                role = TYPE if own.role not in (*_NO_SIGNAL, *_NO_PHENOTYPE) else own.role
            is_listed = name_key(own.detector) == name_key(name)
            transform = f"arcsinh:{cofactor}" if cofactor and cofactor.lower() != "na" else ""
            new_name = own.name if marker.lower() in ("", "na") else marker
            result[j] = replace(own, name=new_name, role=role, is_listed=is_listed, transform=transform)
    names = distinct_names([channel.name for channel in result])
    return [replace(channel, name=name) for channel, name in zip(result, names, strict=True)]


def select(channels: Sequence[Channel], names: Names | None, parameter: str, others: Table | None = None) -> set[int]:
    """Return the channels that a parameter names. It may also name columns among the `others`."""
    if names is None:
        return set()
    index = _NameIndex(channels)
    chosen: set[int] = set()
    for entry in [names] if isinstance(names, str) else map(str, names):
        for name in [entry] if index.find(entry) else filter(None, map(str.strip, entry.split(","))):
            found = index.find(name)
            if not found and (others is None or not ("*" in name or others.find(name))):
                known = listed([quoted(channel.name) for channel in channels], 40)
                raise InputError(
                    f"There is no channel {quoted(name)} for ", Parameter(parameter), f". There are {known}."
                )
            chosen.update(found)
    return chosen


def choose_roles(
    channels: Sequence[Channel], trained: set[int] | None, shown: set[int], ignored: set[int]
) -> list[Channel]:
    """Apply the user's choices. Markers beside those that are `trained` on are still reported."""
    result = []
    for j, channel in enumerate(channels):
        role = channel.role
        if trained is not None:
            role = TYPE if j in trained else STATE if channel.is_trained else role
        result.append(replace(channel, role=IGNORED if j in ignored else STATE if j in shown else role))
    if not any(channel.is_trained for channel in result):
        roles = listed([f"{quoted(channel.name)} ({channel.role})" for channel in result], 12)
        raise InputError(f"No channel is left to train on: {roles}. Choose some with ", Parameter("columns"), ".")
    return result


def match_channels(channels: Sequence[Channel], others: Sequence[Channel]) -> list[int]:
    """Return the index of each of the `channels` among the `others` of another file, or -1.

    A marker is found by its name, on whatever detector. A detector alone will do unless it is said to hold another.
    """
    indices = [-1] * len(channels)

    def match_rest(make_key: Callable[[Channel], Hashable], agree: Callable[[Channel, Channel], bool]) -> None:
        """Give each channel that has no match yet the first free one that has its key and agrees with it."""
        unmatched = [j for j, i in enumerate(indices) if i < 0]
        if not unmatched:
            return
        taken = set(indices)
        by_key = group_indices([*map(make_key, others)])
        for j in unmatched:
            candidates = by_key.get(make_key(channels[j]), [])
            indices[j] = next((i for i in candidates if i not in taken and agree(channels[j], others[i])), -1)
            taken.add(indices[j])

    match_rest(
        lambda channel: (_make_marker_key(channel), _make_detector_key(channel)),
        lambda own, other: (own.role == _TWIN) == (other.role == _TWIN),
    )
    match_rest(_make_marker_key, lambda own, other: bool(own.marker) and own.is_signal == other.is_signal)
    match_rest(
        _make_detector_key, lambda own, other: own.is_listed or not (own.is_signal and own.marker and other.marker)
    )
    match_rest(lambda channel: name_key(channel.name), lambda own, other: True)
    return indices


def spell_channel(channel: Channel) -> str:
    """Name a channel in a message, with its detector."""
    return quoted(channel.name) + (f" on {channel.detector}" if channel.marker else "")


def _make_marker_key(channel: Channel) -> str:
    return name_key(replace(channel, name=channel.marker).short_name)


def _make_detector_key(channel: Channel) -> str:
    return name_key(strip_compensation(channel.detector))


def _match_role(roles: dict[str, str], *names: str) -> str | None:
    return next(
        (role for role, pattern in roles.items() if any(re.fullmatch(pattern, match_key(n)) for n in names)), None
    )


def _leave_out_spares(channels: list[Channel]) -> list[Channel]:
    """Leave out the detectors without a marker if most have one, and then the duplicates of a signal.

    Those are a pulse's height beside its area, a linear copy beside a logarithmic one, and an uncompensated copy.
    """
    markers = [channel for channel in channels if channel.is_marker]
    n_named = sum(bool(channel.marker) for channel in markers)
    is_mass = any(is_mass_detector(channel.detector) for channel in markers)
    if n_named >= (2 if is_mass else max(2, len(markers) / 2)):
        channels = [replace(c, role="no marker's name") if c.is_marker and not c.marker else c for c in channels]
    kept = {channel.detector.lower() for channel in channels if channel.is_marker}
    compensated = {strip_compensation(name) for name in kept if strip_compensation(name) != name}

    def has_twin(detector: str) -> bool:
        twins = {re.sub(r"-h$", "-a", detector), re.sub(r" lin$", " log", detector)} - {detector}
        return bool(twins & kept) or detector in compensated

    return [replace(c, role=_TWIN) if c.is_marker and has_twin(c.detector.lower()) else c for c in channels]
