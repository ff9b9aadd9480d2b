"""Running programs: one call, a loop of steps, devices and processes."""
