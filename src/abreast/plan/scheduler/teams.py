"""Whether the host's cores should compute, feed the other devices, or both.

Speeds don't add up when devices share the host's memory bandwidth, and no single device's speed shows that. So teams
are judged by the time of whole jobs, and the losers get another trial now and then.
"""

from enum import Enum
from math import inf

from msgspec import Struct

_WORTHWHILE = 0.03  # of the total rate: a smaller gain does not pay for the risk of a late last chunk
_CERTAIN = 0.15  # of the total rate: a larger gain needs no trial, where the devices do not contend
_CONTENDER = 0.25  # of the total rate: a side with less is not the faster one, however much the other hampered it
_CLEAR_LEAD = 0.75  # Where both sides wait for the same copies, a smaller share says only who queued better.
_MARGIN = 1.05  # by which another team must beat the one that speeds favour
_FIRST_TRIAL = 3  # after the favourite has had two jobs, of which the first also pays for staging memory
_TRIAL_PERIOD = 32


class Team(Enum):
    ALL = "all"
    HOSTED = "hosted"
    FED = "fed"

    def has(self, hosted: bool) -> bool:
        return self is Team.ALL or hosted == (self is Team.HOSTED)


class Trials(Struct):
    """How each team has done on a lane's jobs."""

    paces: dict[Team, tuple[float, float]] = {}  # seconds an item, in its last two jobs
    tried: dict[Team, int] = {}  # the value of `jobs` when it last had one
    jobs: int = 0
    finished: float = -inf

    def choose(self, hosted_share: float, contended: bool, staged: bool) -> Team:
        """`hosted_share` is of the summed speeds. `contended` is whether copies, not kernels, set the others' pace,
        and `staged` whether the host's cores need the same copies in order to compute.
        """
        self.jobs += 1
        futile = contended and staged
        major, minor = (Team.HOSTED, Team.FED) if hosted_share > 0.5 and not futile else (Team.FED, Team.HOSTED)
        minor_share = hosted_share if minor is Team.HOSTED else 1 - hosted_share
        rival = None
        if contended:
            teams = [major, Team.ALL, minor] if minor_share > _CONTENDER else [major, Team.ALL]
            if minor_share > (_CLEAR_LEAD if futile else _CONTENDER):
                rival = minor
        elif minor_share > _WORTHWHILE:
            teams, rival = [Team.ALL, major], major
        else:
            teams = [major, Team.ALL]

        team = min(teams, key=lambda other: self._pace(other) * (1 if other is teams[0] else _MARGIN))
        if not contended and minor_share > _CERTAIN:
            return team if Team.ALL in self.paces and self.jobs % _TRIAL_PERIOD else Team.ALL
        if self.jobs % _TRIAL_PERIOD == 0:
            team = min(teams, key=lambda other: self.tried.get(other, 0))
        elif rival is not None and self.jobs == _FIRST_TRIAL:
            team = rival
        self.tried[team] = self.jobs
        return team

    def _pace(self, team: Team) -> float:
        """Noise only ever adds time, so a team is judged by the better of two jobs."""
        return min(self.paces.get(team, (inf,)))

    def record(self, team: Team, items: int, started: float, now: float) -> None:
        pace = (now - max(started, self.finished)) / items
        self.finished = now
        self.paces[team] = (self.paces.get(team, (pace, pace))[1], pace)
