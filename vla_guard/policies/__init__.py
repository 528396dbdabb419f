"""Reading a policy as it predicts: its action tokens, the hook, and what `wrap` returns."""
