"""Where a watched run goes, so that it never hides an earlier one."""

from itertools import count
from pathlib import Path

from manual_bp.watcher.events import SUFFIX


def run_folder(log_dir: Path, resume: bool) -> Path:
    """`log_dir` for its first run, then log_dir/run-2 and so on. A resumed run joins the latest."""
    latest = folder = log_dir
    for number in count(2):
        if not any(folder.glob(f"*{SUFFIX}")):
            break
        latest, folder = folder, log_dir / f"run-{number}"
    return latest if resume else folder
