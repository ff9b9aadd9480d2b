"""How many steps to ask of one call of the compiled loop."""

from framework.engine import running_time

# A call lasts about this long, so that the bar moves and Ctrl-C is heard.
_SECONDS = 0.25
# XLA copies the state and maps new memory for each call. So long steps also go a few at a time, if those end in time.
_FEW_STEPS = 8
_LONGEST_SECONDS = 1.5


class Pace:
    """Times the calls of one function. The number of steps in a call never changes what they compute."""

    def __init__(self) -> None:
        self.steps = 1
        self._started = 0.0

    def start_call(self) -> None:
        self._started = running_time()

    def end_call(self, taken: int) -> None:
        """Set `steps` from the speed of the call that has just taken this many."""
        steps_per_second = taken / max(running_time() - self._started, 1e-6)
        few = min(steps_per_second * _LONGEST_SECONDS, _FEW_STEPS)
        fitting = int(max(steps_per_second * _SECONDS, few))
        if taken < self.steps and fitting >= taken:
            # A call of few steps, such as an epoch's last, says little: it is mostly overhead, or a short batch.
            fitting = max(self.steps, min(fitting, 2 * self.steps))
        self.steps = max(fitting, 1)
