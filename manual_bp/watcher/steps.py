"""Find the steps of a training loop that does not know it is watched."""

import weakref
from typing import Protocol

from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from manual_bp.watcher import optimisers
from manual_bp.watcher.passes import Passes

# A loop has no optimiser once it has thrown away this many gradients, or made this many passes.
_RESETS_WITHOUT_OPTIMISER = 2
_PASSES_WITHOUT_OPTIMISER = 1024


class Observer(Protocol):
    def gradients_ready(self, passes: int, updated: frozenset[int]) -> None:
        """The step is made of its latest `passes`. `updated` holds parameters' ids."""

    def step_done(self) -> None: ...

    def step_skipped(self) -> None: ...

    def loss_scaled(self) -> None: ...

    def settled(self, passes_are_steps: bool) -> None:
        """The steps so far were provisional. Now it is known whether they were real."""


class Steps:
    """A step is an optimiser's step if one owns the parameters, and else a backward pass.

    Which it is shows only in time: the first passes may be one step's micro-batches.
    """

    def __init__(self, model: nn.Module, observer: Observer) -> None:
        self.provisional = True
        self.passes: Passes | None = Passes(self._after_pass)
        self._model = weakref.ref(model)
        self.hook_parameters()
        self._observer = observer
        self._accumulated = self._resets = 0

        self._owned: weakref.WeakKeyDictionary[Optimizer, tuple[int, frozenset[int]]]
        self._owned = weakref.WeakKeyDictionary()
        self._updated: list[frozenset[int]] = []  # by the optimisers of the latest step
        self._stepping: Optimizer | None = None

        self._scaler: GradScaler | None = None  # from its `scale` until its `update`
        self._scale: float | None = None
        self._unscaled: set[int] = set()  # parameters' ids
        self._scaled_step_taken = False
        optimisers.subscribe(self)

    @property
    def loss_scale(self) -> float:
        if self._scale is None:
            self._scale = self._scaler.get_scale() if self._scaler else 1.0
        return self._scale

    def grad_scale(self, parameter: Tensor) -> float:
        """The factor still in this parameter's gradient. Fused optimisers get theirs scaled."""
        return 1.0 if id(parameter) in self._unscaled else self.loss_scale

    def hook_parameters(self) -> None:
        """Call again whenever the model may have gained some."""
        if self.passes and (model := self._model()) is not None:
            self.passes.hook(model, sample=self.provisional)

    def close(self) -> None:
        optimisers.unsubscribe(self)
        self._stop_counting_passes()
        if self.provisional:
            self._settle(passes_are_steps=True)

    def before_step(self, optimiser: Optimizer) -> None:
        if not (owned := self._owned_by(optimiser)) or (self._stepping and optimisers.is_nested()):
            return
        if self._stepping:
            self.after_step(self._stepping)  # an exception cut that step short
        if getattr(optimiser, "found_inf", False):
            return  # a fused optimiser is about to skip this step
        self._scaled_step_taken = True
        # Optimisers that share no parameter take one step together.
        if self._updated and all(owned.isdisjoint(others) for others in self._updated):
            self._updated.append(owned)
            return
        self._updated, self._stepping = [owned], optimiser
        passes = self._accumulated + 1 if self.provisional else 1
        self._expect_optimiser()
        self._observer.gradients_ready(passes, owned)

    def after_step(self, optimiser: Optimizer) -> None:
        if optimiser is self._stepping:
            self._stepping = None
            self._observer.step_done()

    def after_scale(self, scaler: GradScaler) -> None:
        if self._scaler is None:
            self._scaler, self._scale, self._scaled_step_taken = scaler, None, False
            # A scaler's first steps are often skipped, and must not pass for a loop without one.
            if self.provisional:
                self._expect_optimiser()
        self._observer.loss_scaled()

    def after_unscale(self, optimiser: Optimizer) -> None:
        self._unscaled |= self._owned_by(optimiser)

    def before_scaler_update(self) -> None:
        if self._scaler and not self._scaled_step_taken and self.passes is None:
            self._observer.step_skipped()
        self._scaler, self._scale, self._unscaled = None, None, set()
        self._observer.loss_scaled()

    def _after_pass(self) -> None:
        model = self._model()
        if self.provisional and self.passes and model is not None:
            reset = self.passes.gradients_were_reset
            self._resets += reset
            self._accumulated = 1 if reset else self._accumulated + 1
            self.passes.look_for_reset(model)
            if (
                self._resets >= _RESETS_WITHOUT_OPTIMISER
                or self._accumulated >= _PASSES_WITHOUT_OPTIMISER
            ):
                self._settle(passes_are_steps=True)
                self.hook_parameters()
        self._observer.gradients_ready(1, frozenset())
        self._observer.step_done()

    def _expect_optimiser(self) -> None:
        self._stop_counting_passes()
        if self.provisional:
            self._settle(passes_are_steps=False)

    def _settle(self, passes_are_steps: bool) -> None:
        self.provisional = False
        self._observer.settled(passes_are_steps)

    def _stop_counting_passes(self) -> None:
        if self.passes:
            self.passes.close()
            self.passes = None

    def _owned_by(self, optimiser: Optimizer) -> frozenset[int]:
        groups, model = optimiser.param_groups, self._model()
        known = self._owned.get(optimiser)
        if known is None or known[0] != len(groups):
            theirs = {id(parameter) for group in groups for parameter in group["params"]}
            ours = () if model is None else map(id, model.parameters())
            known = self._owned[optimiser] = len(groups), frozenset(theirs.intersection(ours))
        return known[1]
