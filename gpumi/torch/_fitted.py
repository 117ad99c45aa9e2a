"""What the modules that go inside a network share: they are fitted by gpumi, and then plain tensor operations."""

from __future__ import annotations

from typing import Any

import torch


class Fitted(torch.nn.Module):  # type: ignore[misc]
    """A module whose buffers take the shapes and types of those that it loads."""

    # These attributes are saved as tensors, which every checkpoint format takes, but stay plain for `torch.export`.
    _numbers: tuple[str, ...]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: torch.tensor(getattr(self, name)) for name in self._numbers})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **keywords: Any) -> None:
        for name in self._numbers:
            setattr(self, name, int(state_dict.pop(prefix + name, getattr(self, name))))
        for name, own in self.named_buffers():
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, torch.empty_like(saved, device=own.device))
        super()._load_from_state_dict(state_dict, prefix, *arguments, **keywords)


def check_width(width: int, fitted: int, note: str) -> None:
    if not torch.jit.is_tracing() and width != fitted:
        raise ValueError(f"the input has {width} columns, but the module was made for {fitted}{note}")
