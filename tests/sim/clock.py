class Clock:
    """Stands still until a test sets `now`, in seconds."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now
