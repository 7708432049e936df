"""Reading the TOML file of `register --reasons`. People type it, so each error names its key."""

import difflib
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from skewlight.bundle.wording import (
    ANY_DECISION,
    PHRASES,
    PLACEHOLDER,
    FeatureWording,
    ReasonWording,
    Wording,
)
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import Schema, category_key
from skewlight.schema.outputs import Output

_TOP_KEYS = ("language", "number_format", "decision", "classes", "features", "reasons", "phrases")
_TEXT_KEYS = ("text", "above", "below")
_TEXT_PLACEHOLDERS = ("name", "value", "typical")
_NUMBER_FORMAT = re.compile(r"1(\D?)234(\D)56")
_LONGEST_TEXT_CHARACTERS = 2_000
#: A sentence for a value that is far off need not be translated separately.
_MILDER_PHRASES = {"far_above": "above", "far_below": "below", "answer": "differs"}


def load_document(source: Any) -> Mapping[str, Any]:
    """Parse a file. `source` may also be what the file would hold."""
    if isinstance(source, Mapping):
        return source
    try:
        document = tomllib.loads(Path(source).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise SkewlightError(f"--reasons: {source} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SkewlightError(f"--reasons: {source} is not valid TOML. {error}.") from None
    except OSError as error:
        raise SkewlightError(f"--reasons: cannot read {source}. {error.strerror}.") from None
    if not document:
        raise SkewlightError(f"--reasons: {source} is empty.")
    return document


def read_wording(document: Mapping[str, Any], schema: Schema, output: Output) -> Wording:
    """Check a parsed file against the model."""
    document = _table(document, "", _TOP_KEYS)
    number_format = _text(document.get("number_format", "1,234.56"), "number_format")
    marks = _NUMBER_FORMAT.fullmatch(number_format)
    if not marks or marks[1] == marks[2]:
        raise _refusal("number_format", 'must show how you write 1234.56, as in "1.234,56"')
    classes = _Classes(output, _table(document.get("classes", {}), "classes"))
    features = _table(document.get("features", {}), "features", {*schema.names, *schema.players})
    return Wording(
        language=_text(document.get("language", "en"), "language"),
        thousands_separator=marks[1],
        decimal_mark=marks[2],
        classes=classes.names,
        features={name: _feature(table, f"features.{name}") for name, table in features.items()},
        reasons=_reasons(document, schema, classes),
        phrases=_phrases(document.get("phrases", {})),
    )


def _refusal(key: str, problem: str) -> SkewlightError:
    return SkewlightError(f"--reasons: `{key}` {problem}.")


def _hint(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name.lower(), known, 1):
        return f"Use {close[0]!r}, if that is what you mean"
    return f"Use one of {quoted(sorted(known), 20)}"


def _table(value: Any, key: str, known: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise _refusal(key, f"must be a table, such as [{key}]")
    table = {str(name): item for name, item in value.items()}
    for name in table:
        if known is not None and name not in known:
            raise _refusal(f"{key}.{name}".lstrip("."), f"is not known. {_hint(name, known)}")
    return table


def _text(value: Any, key: str, placeholders: Collection[str] | None = None) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _refusal(key, "must be a text in quotes, and not empty")
    if len(value) > _LONGEST_TEXT_CHARACTERS or "\0" in value:
        raise _refusal(key, f"must be plain text of up to {_LONGEST_TEXT_CHARACTERS:,} characters")
    for name in PLACEHOLDER.findall(value):
        if placeholders is not None and name not in placeholders:
            allowed = ", ".join(f"{{{placeholder}}}" for placeholder in placeholders) or "none"
            raise _refusal(key, f"has the placeholder {{{name}}}, but may have {allowed}")
    return value.strip()


class _Classes:
    """Finds a class by the model's name for it, or by the file's."""

    def __init__(self, output: Output, table: dict[str, Any]):
        self.output = output
        self.names: dict[str, str] = {}
        names = {
            self.find(name, f"classes.{name}"): _text(text, f"classes.{name}")
            for name, text in table.items()
        }
        all_names = [names.get(name, name) for name in output.classes]
        if len(set(all_names)) < len(all_names) or len(names) < len(table):
            raise _refusal("classes", "must give each class one name of its own")
        self.names = names

    def find(self, name: Any, key: str) -> str:
        for model_name, given_name in self.names.items():
            if name == given_name:
                return model_name
        try:
            return self.output.classes[self.output.class_index(str(name))]
        except SkewlightError:
            known = [*self.output.classes, *self.names.values()]
            advice = _hint(str(name), known) if known else "A regression has no classes"
            raise _refusal(key, f"names {name!r}, which is no class. {advice}") from None


def _feature(value: Any, key: str) -> FeatureWording:
    table = _table(value, key, ("name", "unit", "values"))
    values = _table(table.get("values", {}), f"{key}.values")
    return FeatureWording(
        name=_text(table["name"], f"{key}.name") if "name" in table else "",
        unit=_text(table["unit"], f"{key}.unit", ["value"]) if "unit" in table else "",
        values={
            category_key(category): _text(text, f"{key}.values.{category}")
            for category, text in values.items()
        },
    )


def _reasons(
    document: Mapping[str, Any], schema: Schema, classes: _Classes
) -> dict[str, ReasonWording]:
    decision = None if classes.output.classes else ANY_DECISION
    if "decision" in document:
        decision = classes.find(document["decision"], "decision")
    reasons = {}
    code_by_player: dict[str, str] = {}
    for code, value in _table(document.get("reasons", {}), "reasons").items():
        key = f"reasons.{code}"
        table = _table(value, key, ("features", *_TEXT_KEYS))
        players = _players(table.get("features"), f"{key}.features", schema)
        for player in players:
            if code_by_player.setdefault(player, code) != code:
                problem = f"has {player!r}, which belongs to reason {code_by_player[player]}"
                raise _refusal(f"{key}.features", problem)
        texts = {
            kind: _texts_by_decision(table[kind], f"{key}.{kind}", classes, decision)
            for kind in _TEXT_KEYS
            if kind in table
        }
        reasons[code] = ReasonWording(players, texts)
    for code in reasons:
        # A feature without a reason has its own name as its code.
        if code in schema.players and code not in code_by_player:
            raise _refusal(f"reasons.{code}", "has the name of another feature as its code")
    return reasons


def _players(value: Any, key: str, schema: Schema) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list | tuple) and names):
        raise _refusal(key, 'must list the features of this reason, as in ["income"]')
    for name in map(str, names):
        if name in schema.players:
            continue
        if name in schema.names:
            group = schema.players[schema.player_of[schema.names.index(name)]]
            raise _refusal(key, f"has {name!r}, which is part of a group. Name {group!r} instead")
        raise _refusal(key, f"has {name!r}, which is no feature. {_hint(name, schema.players)}")
    return tuple(dict.fromkeys(map(str, names)))


def _texts_by_decision(
    value: Any, key: str, classes: _Classes, decision: str | None
) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {
            classes.find(name, f"{key}.{name}"): _text(text, f"{key}.{name}", _TEXT_PLACEHOLDERS)
            for name, text in value.items()
        }
    text = _text(value, key, _TEXT_PLACEHOLDERS)
    if decision is None:
        # "Your income is too low" must never be the reason for an approval.
        raise _refusal(
            key,
            'does not say which decision it explains. Write decision = "CLASS" at the top of the '
            f"file, with one of {quoted(classes.output.classes)}",
        )
    return {decision: text}


def _phrases(value: Any) -> dict[str, str]:
    phrases = {
        name: _text(text, f"phrases.{name}", PLACEHOLDER.findall(PHRASES[name]))
        for name, text in _table(value, "phrases", PHRASES).items()
    }
    milder = {name: phrases[other] for name, other in _MILDER_PHRASES.items() if other in phrases}
    return milder | phrases
