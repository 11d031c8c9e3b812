"""Image sizes, as one side or as height and width."""

Size = int | tuple[int, int]


def both_sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def size_text(size: Size) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"
