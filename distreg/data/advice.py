"""The remedies that several refusals name, for the command line and for Python."""

DROP_ADVICE = "leave it out with --drop (in Python, leave it out of X)."
MISSING_ADVICE = (
    "If that marks a missing cell, name it with --missing (in Python, Source(missing=...))."
)


def categorical_advice(name: str) -> str:
    return (
        "To take each distinct value as a label, use --categorical (in Python, "
        f"categorical=[{name!r}])."
    )


def twin_advice(name: str) -> str:
    return f"If they are one label, spell it one way. {categorical_advice(name)}"


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
