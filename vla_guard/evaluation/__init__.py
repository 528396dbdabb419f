"""Is a guard worth turning on, and does it still fit? `vla_guard.evaluate` is the way in."""
