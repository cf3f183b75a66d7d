"""MiniStack, and every reach into its internals. They hold for the pinned version only.

MiniStack reads its settings on import, so these modules import it inside functions, after
`configure` has run.
"""

from dynamem.local.emulator.app import Emulator, configure

__all__ = ["Emulator", "configure"]
