"""How many steps to ask of one call of the compiled loop."""

from framework.engine import running_time

# A call lasts about this long, so that the bar moves and Ctrl-C is heard.
_SECONDS = 0.25
# XLA copies the state and maps new memory for each call, so long steps also go a few at a time, if they end this soon.
_FEW_STEPS, _LONGEST_SECONDS = 8, 1.5


class StepsPerCall:
    def __init__(self) -> None:
        self.steps, self._started = 1, 0.0

    def start(self) -> int:
        self._started = running_time()
        return self.steps

    def finish(self, taken: int) -> None:
        """Note how long the call took."""
        rate = taken / max(running_time() - self._started, 1e-6)
        fitting = int(max(rate * _SECONDS, min(rate * _LONGEST_SECONDS, _FEW_STEPS)))
        if taken < self.steps and fitting >= taken:
            # A call of few steps, such as an epoch's last, says little: it is mostly overhead, or a short batch.
            fitting = max(self.steps, min(fitting, 2 * self.steps))
        self.steps = max(fitting, 1)
