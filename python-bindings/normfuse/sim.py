"""Makes the device "sim" misbehave, to test what a program does about a bad card.

Each fault happens once, at the given launch from now: 1 is the next.
"""

from __future__ import annotations

from . import _core


def corrupt(launch: int = 1, tensor: str = "") -> None:
    """The launch succeeds, but all that it writes is wrong, or all that it writes to `tensor`.

    That is a State's name, or one such as "result.y" or "grad.x".
    """
    if not isinstance(tensor, str):
        raise _core.Error(f"tensor must be a name, not {tensor!r}")
    _core.inject(_core.Injection.CORRUPT, _checked(launch), tensor)


def refuse(launch: int = 1) -> None:
    """The launch fails, and nothing of it runs."""
    _core.inject(_core.Injection.REFUSE, _checked(launch), "")


def lose_context(launch: int = 1) -> None:
    """The launch fails, and so does all later work until `reset`."""
    _core.inject(_core.Injection.LOSE_CONTEXT, _checked(launch), "")


def launches() -> int:
    """The launches so far, failed ones included."""
    return _core.simulated_launches()


def reset() -> None:
    """Drops the faults still to come, restores the context, and switches the device on again."""
    _core.reset_simulator()


def _checked(launch: int) -> int:
    if type(launch) is not int or not 1 <= launch < 2**63:
        raise _core.Error(f"launch must be an int from 1 up, not {launch!r}")
    return launch
