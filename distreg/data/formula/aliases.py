"""Aliases for the names in a formula, so that no parser takes one for a number or a keyword."""

import re

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.])"
TOKEN = re.compile(
    rf"""
    (?P<verbatim>{NUMBER}|%in%|[\w.]+(?=\s*=(?!=)))  # also the keyword of an argument
    |(?P<function>[\w.]+)\s*(?=\()
    |`(?P<quoted>[^`]+)`
    |(?P<other>[\w.]+|'[^']*'|"[^"]*")  # a bare name, or a string
    |\s+
    """,
    re.VERBOSE,
)
BARE_NAME = re.compile(rf"(?!{NUMBER}|\.\Z)[\w.]+")
ALIAS = re.compile(r"\b_[0-9]+_\b")


def spell_name(name: str) -> str:
    """Return a column's name as a formula writes it: in backticks, if it needs them."""
    return name if BARE_NAME.fullmatch(name) else f"`{name}`"


class Aliases:
    """Replaces each name and string by an identifier. `age` and age get the same one."""

    def __init__(self) -> None:
        self.spellings: dict[str, str] = {}  # by alias
        self._aliases: dict[str, str] = {}  # by spelling

    def get_alias(self, spelling: str) -> str:
        alias = self._aliases.setdefault(spelling, f"_{len(self._aliases)}_")
        self.spellings[alias] = spelling
        return alias

    def substitute(self, text: str) -> str:
        def replace(token: re.Match[str]) -> str:
            spelling = spell_name(token["quoted"]) if token["quoted"] else token["other"]
            if spelling:
                return f" {self.get_alias(spelling)} "
            return token["verbatim"] or token["function"] or " "

        return TOKEN.sub(replace, text).strip()

    def restore(self, text: str) -> str:
        return ALIAS.sub(lambda alias: self.spellings.get(alias[0], alias[0]), text)
