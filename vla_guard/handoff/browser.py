"""An operator at a page in the browser, served on loopback from a background thread."""

import threading
import time
from typing import Any

from starlette.applications import Starlette

from vla_guard.handoff.page import REFRESH, OperatorPage
from vla_guard.handoff.switchboard import Switchboard
from vla_guard.handoff.web import listen, server_for
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor.operator import Command, Situation

# Seconds for the last update to reach the pages before the server goes.
FAREWELL = 8 * REFRESH


class BrowserOperator:
    """Open `url` to watch an arm, and to drive it with the keyboard or a gamepad. Use it in a `with` block.

    The speeds at full stick are those of the action space. Where it declares none, the person moves no
    faster than the policy has.

    Args:
        port: On loopback. 0 is any free one.
        speed: The command at full stick for x, y and z or, if the axes are no pose, for all of them.
        turn: The same for roll, pitch and yaw.

    Attributes:
        url: The page's address, with its token.
        opened: Set while a page is open.
        board: What the page shows.
    """

    def __init__(self, port: int = 0, speed: float | None = None, turn: float | None = None) -> None:
        self.board = Switchboard(
            speed=None if speed is None else positive("speed", speed),
            turn=None if turn is None else positive("turn", turn),
        )
        self._fleet = _OneRobot(self.board)
        page = OperatorPage(self._fleet)
        self.opened = page.opened
        listener = listen("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={page.token}"
        self._server = server_for(Starlette(routes=page.routes))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def poll(self, situation: Situation) -> Command | None:
        return self.board.poll(situation)

    def show(self, situation: Situation) -> None:
        self.board.show(situation)

    def end_episode(self, success: bool) -> None:
        """Tell the page how the episode ended. It knows by itself only of those that were aborted."""
        if self.board.ending is None:
            self.board.end("success" if success else "failure")

    def wait_to_play_again(self) -> None:
        """Offer the person the button "Play again", and wait until they press it."""
        self._fleet.may_go_on.clear()
        self._fleet.may_go_on.wait()

    def close(self, farewell: str = "The run is over") -> None:
        """Stop serving the page, which is left showing `farewell`."""
        self._fleet.farewell = farewell
        if self.opened.is_set() and self._thread.is_alive():
            time.sleep(FAREWELL)
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self) -> "BrowserOperator":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        self.close("The run was interrupted" if error_type else "The run is over")


class _OneRobot:
    """A `Fleet` of one, whose loop takes the page's commands at its next step."""

    def __init__(self, board: Switchboard) -> None:
        self.farewell: str | None = None
        self.may_go_on = threading.Event()
        self.may_go_on.set()
        self._boards = {"robot": board}

    def boards(self) -> dict[str, Switchboard]:
        return self._boards

    def describe(self, key: str | None) -> dict[str, Any]:
        return {"farewell": self.farewell, "offers_again": not self.may_go_on.is_set()}

    async def attend(self, key: str, page: object, message: dict[str, Any]) -> None:
        if "next" in message:
            self.may_go_on.set()
