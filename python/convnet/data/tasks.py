"""What a net is to learn from its labels."""

from dataclasses import dataclass

CLASSIFY, MULTILABEL, REGRESS, SEGMENT = KINDS = ("classify", "multilabel", "regress", "segment")


@dataclass(frozen=True)
class Task:
    kind: str = CLASSIFY
    columns: tuple[str, ...] = ()  # of the table, that hold the labels
    # Of each regression target in training. The net learns (target - centre) / spread.
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    mask_values: tuple[int, ...] = ()  # what a mask file holds for each class; a colour is 0xRRGGBB

    @property
    def needs_whole_images(self) -> bool:
        return self.kind in (REGRESS, SEGMENT)
