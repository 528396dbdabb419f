"""What a guard file may hold, in each format that has been released."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from vla_guard.core.provenance import Provenance


def _refuse_yes_and_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


Threshold = Annotated[float, BeforeValidator(_refuse_yes_and_no)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class RuleSection(_Section):
    """A `Rule`. `score` has the score's `kind`, and its constructor checks the rest."""

    threshold: Threshold
    tasks: list[str] | None = None
    success_peaks: list[float] = []
    score: dict[str, Any]


class GuardFile(RuleSection):
    """Formats 2 and 3. The best rule stands at the top level, and the others follow in order."""

    format: Literal[2, 3]
    space: dict[str, Any] | None = None
    calibrated_on: Provenance | None = None
    alternatives: list[RuleSection] = []
    # The last line, by which a file that was cut short is recognised.
    complete: Literal[True]

    @model_validator(mode="after")
    def _keep_an_assumed_gripper(self) -> "GuardFile":
        """Format 2 stored a space that nobody had declared. Only how it read a 0/1 gripper still matters."""
        if self.space and self.space.get("assumed") and self.calibrated_on:
            ((opened, _),) = self.space["grippers"].values()
            if opened in (0, 1):
                self.calibrated_on = replace(self.calibrated_on, gripper_open=1 if opened else 0)
        return self


class Format1Fallback(_Section):
    threshold: Threshold
    known_tasks: list[str]
    score: dict[str, Any]


class Format1File(_Section):
    """One score for the known tasks, and a fallback for the rest."""

    format: Literal[1]
    threshold: Threshold
    calibrated_on: dict[str, Any] | None = None
    fallback: Format1Fallback | None = None
    score: dict[str, Any]

    @model_validator(mode="after")
    def _check_nothing_is_cut_off(self) -> "Format1File":
        # This format has no last line. Only these settings would pass for defaults if they were lost.
        is_paper_score = self.score.get("kind") == "entropy"
        if self.calibrated_on and is_paper_score and not self.score.keys() >= {"alpha", "beta"}:
            raise ValueError("it is cut short")
        return self

    def migrated(self) -> GuardFile:
        """The same guard in today's format."""
        content: dict[str, Any] = {"threshold": self.threshold, "score": self.score}
        if self.fallback:
            content["tasks"] = self.fallback.known_tasks
            content["alternatives"] = [{"threshold": self.fallback.threshold, "score": self.fallback.score}]
        if self.calibrated_on:
            provenance = dict(self.calibrated_on)
            provenance["entropy_from_safe"] = provenance.pop("safe_entropy", False)
            if provenance.get("gripper_open") not in (0, 1):
                provenance["gripper_open"] = None
            content["calibrated_on"] = provenance
        return GuardFile(format=2, complete=True, **content)
