"""What every other part speaks in: steps, action spaces, verdicts and errors."""
