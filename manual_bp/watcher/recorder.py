"""Decide which steps to capture, and take each from the model to the log."""

import warnings

from torch import nn

from manual_bp.watcher import trend
from manual_bp.watcher.capture import Capture
from manual_bp.watcher.log import Log
from manual_bp.watcher.replay import LastCall
from manual_bp.watcher.schedule import next_logged
from manual_bp.watcher.sentinel import Sentinel
from manual_bp.watcher.snapshot import Snapshot
from manual_bp.watcher.steps import Steps
from manual_bp.watcher.updates import Updates
from manual_bp.watcher.verdict import Verdict, judge


class Recorder:
    """The observer of a loop's `Steps`. `log` is None in the processes that do not write."""

    def __init__(
        self, model: nn.Module, capture: Capture, log: Log | None, every: int | None, start: int
    ) -> None:
        self.latest: tuple[Snapshot, Verdict] | None = None
        self._capture, self._log, self._every, self._start = capture, log, every, start
        self._step = self._due = 0  # counted from `start`
        self._held: list[tuple[Snapshot, Verdict]] = []
        self._pending: Snapshot | None = None
        self._updates: Updates | None = None
        self._sentinel: Sentinel | None = None
        self._has_published = False
        self._last_call = LastCall(model, self._is_spoilt)
        self._steps = Steps(model, self)
        capture.after_signal = self._on_signal
        capture.after_compiled_call = self._last_call.follow
        capture.start()

    def close(self) -> None:
        self._steps.close()
        self._capture.close()
        self._last_call.close()
        # The loop may have been interrupted inside the optimiser's step.
        if self._pending:
            self._publish(self._pending)
        if self._log:
            self._log.close()

    def gradients_ready(self, passes: int, updated: frozenset[int]) -> None:
        self._capture.end_pass()
        if self._step >= self._due:
            self._read(passes, updated)
        elif self._is_spoilt():
            self._replay()
            self._read(passes, updated)
        if self._capture.listening and not self._steps.provisional:
            self._capture.stop()

    def step_done(self) -> None:
        snapshot, updates = self._pending, self._updates
        self._pending = self._updates = None
        if snapshot:
            if updates:
                ratios = updates.ratios()
                for layer in snapshot.layers:
                    layer.update_ratio = ratios.get(layer.name)
            self._publish(snapshot)
            if self._step >= self._due:
                self._due = next_logged(self._step, self._every)
            self._steps.hook_parameters()
        self._step += 1
        if not self._steps.provisional:
            self._begin_step()

    def step_skipped(self) -> None:
        # A scaler halves its scale at each overflow. Once that is down to 1, it is not the cause.
        if self._steps.loss_scale <= 1 and not self._is_non_finite():
            self._replay()
            self._read(1, frozenset())
            if self._pending and not _grads_are_finite(self._pending):
                self.step_done()
            self._pending = None
        self._begin_step()

    def loss_scaled(self) -> None:
        # Asking for the scale waits for the device, so ask only when it is needed.
        self._capture.loss_scale = self._steps.loss_scale if self._capture.listening else 1.0

    def settled(self, passes_are_steps: bool) -> None:
        held, self._held = self._held, []
        if not passes_are_steps:
            self._step = self._due = 0
            self.latest = self._sentinel = None
        elif self._log:
            for snapshot, verdict in held:
                self._log.write(snapshot, verdict)

    def _begin_step(self) -> None:
        self._last_call.forget()
        if self._step >= self._due:
            self._capture.start()
        elif self._capture.listening:
            self._capture.stop()

    def _on_signal(self) -> None:
        # A lazy layer's parameters have no hooks yet to announce its first pass.
        if self._steps.passes:
            self._steps.passes.announce()

    def _read(self, passes: int, updated: frozenset[int]) -> None:
        collected = self._capture.collect(self._steps.grad_scale, passes)
        snapshot = collected.read(self._start + self._step)
        finite = _grads_are_finite(snapshot)
        # An overflow under a scaler is the scaler's business: it skips the step.
        if trend.signals(snapshot) and (finite or self._steps.loss_scale <= 1):
            self._pending = snapshot
            self._updates = Updates(collected, updated) if updated else None
            self._sentinel = Sentinel(collected.parameters, collected.sharded) if finite else None

    def _replay(self) -> None:
        if not self._capture.listening:
            self._capture.start()
            self._last_call.replay()

    def _is_spoilt(self) -> bool:
        return self._sentinel is not None and self._sentinel.is_tripped()

    def _is_non_finite(self) -> bool:
        return self.latest is not None and not _grads_are_finite(self.latest[0])

    def _publish(self, snapshot: Snapshot) -> None:
        self.latest = snapshot, judge(snapshot, self.latest and self.latest[1])
        if self._steps.provisional:
            self._held.append(self.latest)
        elif self._log:
            self._log.write(*self.latest)
        has_signals = any(layer.signal for layer in snapshot.layers)
        is_first, self._has_published = not self._has_published, True
        if is_first and not has_signals:
            warnings.warn(
                "manual_bp logs parameter gradients, but signals are missing. If the model is "
                "compiled, call watch() before it first runs.",
                stacklevel=1,
            )


def _grads_are_finite(snapshot: Snapshot) -> bool:
    # Not the signals: they differ between processes, which must all decide alike.
    return all(grad.finite for layer in snapshot.layers for grad in layer.grads.values())
