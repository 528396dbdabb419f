"""An operator at a page in the browser, served on loopback from a background thread."""

import queue
import threading
import time
import uuid
from collections.abc import Callable

from starlette.applications import Starlette

from vla_guard.episodes.record import Episode
from vla_guard.handoff.link import REFRESH
from vla_guard.handoff.page import OperatorPage
from vla_guard.handoff.switchboard import Switchboard
from vla_guard.handoff.view import LABELS, AttemptEntry, Overview, RobotEntry, attempt_entry
from vla_guard.handoff.web import listen, server_for
from vla_guard.scoring.scorer import positive
from vla_guard.supervisor.operator import Command, Situation

# A page closes its link when it has the last update. The server waits at most so many seconds for that.
FAREWELL = 3.0
ATTEMPTS_SHOWN = 50


class BrowserOperator:
    """Open `url` to watch an arm, and to drive it with the keyboard or a gamepad. Use it in a `with` block.

    The speeds at full stick are those of the action space. Where it declares none, the person moves no
    faster than the policy has.

    Args:
        port: The page's port on loopback. 0 takes any free one.
        speed: The command at full stick, in the actions' units. It is for x, y and z or, if the axes are no
            pose, for all of them.
        turn: The command at full stick for roll, pitch and yaw.
        clock: Gives the time in seconds.

    Attributes:
        url: The page's address, with its token.
        opened: Set while a page is open.
        board: What the page shows.
    """

    def __init__(
        self,
        port: int = 0,
        speed: float | None = None,
        turn: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.board = Switchboard(
            speed=None if speed is None else positive("speed", speed),
            turn=None if turn is None else positive("turn", turn),
            clock=clock,
        )
        self._fleet = _OneRobot(self.board)
        page = OperatorPage(self._fleet, clock=clock)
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

    def end_episode(self, success: Episode | bool) -> None:
        """Add the episode that has just ended to the page's list of attempts.

        Args:
            success: The episode's record, whose outcome is then shown, or only whether the task was done.
        """
        board, situation = self.board, self.board.situation
        name, title = uuid.uuid4().hex, f"Episode {board.number}"
        if isinstance(success, Episode):
            attempt, ending = attempt_entry(name, title, success, board.picture), success.ending
        elif situation is not None:
            task, label, ending = situation.task or "", bool(success), situation.ending
            result = LABELS[label]
            if ending or situation.pauses:
                result += f" ({ending or 'the arm was paused'})"
            attempt = AttemptEntry(name, title, task, situation.step, result, label, board.picture)
        else:
            return
        # An episode that is played again takes the place of its first try, as it does in a run's folder.
        others = [other for other in self._fleet.attempts if other.title != title]
        self._fleet.attempts = [attempt, *others][:ATTEMPTS_SHOWN]
        board.end(keep_calling=ending is not None)

    def ask(self, advice: str, *choices: str) -> str:
        """Show `advice`, and wait until the person presses one of the buttons "again", "skip" and "go_on"."""
        self._fleet.question = (advice, choices)
        choice = self._fleet.answers.get()
        self.board.end()
        return choice

    def close(self, farewell: str = "The run is over") -> None:
        """Stop serving the page.

        Args:
            farewell: What the page is left showing.
        """
        self._fleet.farewell = farewell
        give_up_at = time.monotonic() + FAREWELL
        while self.opened.is_set() and time.monotonic() < give_up_at:
            time.sleep(REFRESH)
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self) -> "BrowserOperator":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        self.close("The run was interrupted" if error_type else "The run is over")


class _OneRobot:
    """A `Fleet` of one, whose own loop judges its attempts."""

    def __init__(self, board: Switchboard) -> None:
        self.attempts: list[AttemptEntry] = []
        self.farewell: str | None = None
        self.question: tuple[str, tuple[str, ...]] | None = None
        self.answers: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._board = board

    def overview(self) -> Overview:
        board, attempts = self._board, self.attempts
        advice, choices = self.question or (None, ())
        attempt = attempts[0].name if attempts and board.is_over else None
        robot = RobotEntry(board, attempt, advice=advice, choices=dict.fromkeys(choices, True))
        return Overview({board.name: robot} if board.situation else {}, attempts, farewell=self.farewell)

    def heed(self, robot: str) -> None:
        """The loop takes the request at its next step."""

    async def choose(self, robot: str, choice: str) -> str | None:
        self.question = None
        self.answers.put(choice)
        return None

    async def mark(self, attempt: str, success: bool | None) -> str | None:
        return "This run judges its episodes itself."
