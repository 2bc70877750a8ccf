"""The exception for a user's mistake, and messages that name a parameter in the way that their reader sets it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

__all__ = ["InputError", "InputTypeError"]


@dataclass(frozen=True)
class Parameter:
    """A parameter that a message names, alone or with a value to give it. The command shows its flag instead."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class Message(str):
    """Text for Python users, which remembers the parameters in it. Its parts are joined with nothing between them.

    >>> print(Message("Line 3 is not UTF-8. Pass ", Parameter("encoding", "cp1252"), "."))
    Line 3 is not UTF-8. Pass encoding='cp1252'.
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *parts: str | Parameter) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(piece for part in parts for piece in (part.parts if isinstance(part, cls) else [part]))
        return message

    def spell(self, spell_parameter: Callable[[Parameter], str]) -> str:
        """Return the text with each parameter as `spell_parameter` writes it."""
        return "".join(spell_parameter(part) if isinstance(part, Parameter) else part for part in self.parts)


class InputError(ValueError):
    """A mistake in the data, a file or a parameter, which the user can mend.

    Parameters
    ----------
    *parts : str or Parameter
        The message, in parts that are joined with nothing between them.

    Attributes
    ----------
    parameter : str or None
        The first parameter that the message names.
    """

    def __init__(self, *parts: str | Parameter) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)

    @property
    def parameter(self) -> str | None:
        return next((part.name for part in self.message.parts if isinstance(part, Parameter)), None)


class InputTypeError(InputError, TypeError):
    """An `InputError` for a value of the wrong type.

    Parameters
    ----------
    *parts : str or Parameter
        The message, as for `InputError`.
    """
