import threading

import httpx

from vla_guard import Guard
from vla_guard.handoff import web
from vla_guard.scoring import TimerScorer
from vla_guard.serve import Robots, Server, Settings
from vla_guard.serve.upstream import Upstream, proxy_server, settings_for


def serving(stack, runner):
    """Runs a uvicorn server until `stack` closes, and gives its address."""
    listener = web.listen("127.0.0.1", 0)
    thread = threading.Thread(target=runner.run, args=([listener],), daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(setattr, runner, "should_exit", True)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def proxy(stack, url, alarm_at=10, chunk_steps=5, timeout=30, state=None, token=None, **options):
    """A proxy whose guard, unless given, is a timer. `options` are for `Robots` and `Settings`."""
    for_robots = {
        name: options.pop(name) for name in ("record", "say", "state_file", "clock") if name in options
    }
    settings = Settings(**{"guard": Guard(TimerScorer(), alarm_at), "hold_period": 0, **options})
    upstream = Upstream(url, chunk_steps, state, timeout)
    server = Server(Robots(settings_for(upstream, settings), **for_robots), token)
    return serving(stack, proxy_server(upstream, server).runner())


def post(url, **options):
    return httpx.post(url, trust_env=False, timeout=60, **options)
