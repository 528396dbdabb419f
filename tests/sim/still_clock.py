"""The vla-guard command, but its page's clock stands still, so that a busy machine makes no command late."""

import sys
from functools import partial

from tests.sim.clock import Clock
from vla_guard import serve
from vla_guard.cli import main
from vla_guard.handoff import browser

if __name__ == "__main__":
    browser.BrowserOperator = partial(browser.BrowserOperator, clock=Clock())
    serve.Robots = partial(serve.Robots, clock=Clock())
    serve.server.OperatorPage = partial(serve.server.OperatorPage, clock=Clock())
    browser.FAREWELL = 90
    sys.exit(main(sys.argv[1:]))
