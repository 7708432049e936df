"""Finding the groups of features that share one attribution.

Groups come from the metadata, from --group, and from one-hot blocks in the table, in that order.
"""

import fnmatch
import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from skewlight.registration.vertex_metadata import FeatureEntries, entry_of
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.rows import Rows

#: The names of the members of each group.
_Groups = dict[str, tuple[str, ...]]


def find_groups(
    rows: Rows, group_options: Sequence[str], entries: FeatureEntries
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Each group's name and members. `group_options` are the values of --group."""
    names = [feature.name for feature in rows.features]
    groups = _metadata_groups(names, entries)
    for option in group_options:
        group, members = _parse_group(option, names)
        clashes = _grouped_features(groups).intersection(members)
        # A group may have the name of one of its own members, but no other name that is in use.
        if (group in names or group in groups) and group not in members:
            clashes.add(group)
        if clashes:
            raise SkewlightError(f"--group {option}: {quoted(sorted(clashes))} is already in use.")
        groups[group] = members
    grouped = _grouped_features(groups)
    for prefix, block in one_hot_blocks(rows).items():
        members = tuple(names[column] for column in block)
        if prefix not in names and prefix not in groups and grouped.isdisjoint(members):
            groups[prefix] = members
    return tuple(groups.items())


def _grouped_features(groups: _Groups) -> set[str]:
    return {member for members in groups.values() for member in members}


def _metadata_groups(names: list[str], entries: FeatureEntries) -> _Groups:
    groups: _Groups = {}
    for name, (entry, _) in entries.items():
        if entry.group_name:
            groups[entry.group_name] = (*groups.get(entry.group_name, ()), name)
    for group, members in groups.items():
        if group in names and group not in members:
            entry = entry_of(entries, members[0])
            raise entry.refusal("group_name", "is the name of another feature")
    return groups


def _parse_group(option: str, names: list[str]) -> tuple[str, tuple[str, ...]]:
    """Read NAME=A,B or NAME=A* into the group's name and its members."""
    group, _, patterns = option.partition("=")
    members: list[str] = []
    for pattern in map(str.strip, patterns.split(",")):
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        if not matches:
            raise SkewlightError(
                f"--group {option}: no feature matches {pattern!r}. Write NAME=A,B or NAME=A*."
            )
        members += matches
    return group.strip(), tuple(dict.fromkeys(members))


def one_hot_blocks(rows: Rows) -> dict[str, list[int]]:
    """Neighbouring columns such as carrier_AA and carrier_UA, of which at most one is 1.

    Returns the columns of each block by their common prefix, here "carrier".
    """
    flag_columns = [
        column
        for column, feature in enumerate(rows.features)
        if feature.kind == "numeric" and not feature.sparse and _is_flag(rows.values[:, column])
    ]
    blocks: dict[str, list[int]] = {}
    # Longer prefixes first: marital_status_single belongs to marital_status, not to marital.
    for word_count in (4, 3, 2, 1):
        prefixes = {
            column: _prefix(rows.features[column].name, word_count) for column in flag_columns
        }
        for prefix, neighbours in groupby(flag_columns, prefixes.get):
            block = list(neighbours)
            if prefix and _is_one_hot(rows.values[:, block]) and block not in blocks.values():
                # The block replaces any smaller ones that lie inside it.
                blocks = {name: old for name, old in blocks.items() if not set(old) < set(block)}
                blocks[prefix.rstrip("_=")] = block
    return blocks


def _prefix(name: str, word_count: int) -> str | None:
    """The first words of a name, if more of the name follows them.

    >>> _prefix("marital_status_single", 2)
    'marital_status_'
    """
    match = re.match(rf"((?:[^_=]*[_=]+){{{word_count}}}).", name)
    return match[1] if match else None


def _is_flag(values: Array) -> bool:
    # The first few values rule out most columns quickly.
    return bool(np.isin(values[:64], (0, 1)).all() and np.isin(values, (0, 1)).all())


def _is_one_hot(flags: Array) -> bool:
    ones_per_row = flags.sum(axis=1)
    # With the first category dropped, some rows have no 1. Two such flags may exclude each other
    # by chance, so three are needed.
    fewest_columns = 2 if ones_per_row.min() == 1 else 3
    return bool(ones_per_row.max() == 1 and flags.shape[1] >= fewest_columns)
