"""The gradient monitor: capture -> bin -> verdict -> event file."""

from manual_bp.watcher.verdict import Verdict
from manual_bp.watcher.watcher import Watcher, watch

__all__ = ["Verdict", "Watcher", "watch"]
