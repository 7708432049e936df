"""What the user has said about a model's labels."""

from dataclasses import dataclass

from skewlight.schema.errors import SkewlightError


@dataclass(frozen=True)
class LabelPolicy:
    #: The seconds until a prediction's label is final. With 0, the labels' own delays decide.
    maturity: float = 0
    #: The label of a prediction that got none by then.
    default_label: str | None = None

    def __post_init__(self) -> None:
        if self.default_label is not None and not self.maturity:
            raise SkewlightError(
                "--default-label needs --label-maturity: how long a label may take."
            )
