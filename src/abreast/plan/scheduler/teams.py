"""Whether the host's cores should compute, feed the other devices, or both.

Speeds don't add up when devices share the host's memory bandwidth, and no single device's speed shows that. So teams
are judged by the time of whole jobs, and the losers get another trial now and then.
"""

from enum import Enum

from msgspec import Struct

_WORTHWHILE = 0.03  # of the total rate: a smaller gain does not pay for the risk of a late last chunk
_CERTAIN = 0.15  # of the total rate: a larger gain needs no trial, where the devices do not contend
_CONTENDER = 0.15  # of the total rate: a side with less is not the faster one, however much the other hampered it
_CLOSE = 1.5
_EARLY_TRIALS = (3, 6, 10)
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
    finished: float = float("-inf")

    def choose(self, hosted_share: float, contended: bool) -> Team:
        """`hosted_share` is of the summed speeds. `contended` is whether copies, not kernels, set the others' pace."""
        self.jobs += 1
        major, minor = (Team.HOSTED, Team.FED) if hosted_share > 0.5 else (Team.FED, Team.HOSTED)
        minor_share = min(hosted_share, 1 - hosted_share)
        if not contended and minor_share > _CERTAIN:
            return Team.ALL
        hopeful = minor_share > _WORTHWHILE
        teams = [Team.ALL, major] if hopeful and not contended else [major, Team.ALL]
        if contended and minor_share > _CONTENDER:
            teams.insert(1, minor)
        team = min((team for team in teams if team in self.paces), key=self._pace, default=teams[0])

        if self.jobs % _TRIAL_PERIOD == 0:
            team = min(teams, key=lambda other: self.tried.get(other, 0))
        elif self.jobs in _EARLY_TRIALS and team in self.paces and (hopeful or self.jobs == _EARLY_TRIALS[-1]):
            # A team's first job also pays for its staging memory, so a narrow loser gets a second chance.
            close = [other for other in teams if other is not team and self._pace(other) < _CLOSE * self._pace(team)]
            team = min(close, key=lambda other: self.tried.get(other, 0), default=team)
        self.tried[team] = self.jobs
        return team

    def _pace(self, team: Team) -> float:
        """Noise only ever adds time, so a team is judged by the better of two jobs."""
        return min(self.paces.get(team, (0.0,)))

    def record(self, team: Team, items: int, started: float, now: float) -> None:
        pace = (now - max(started, self.finished)) / items
        self.finished = now
        self.paces[team] = (self.paces.get(team, (pace, pace))[1], pace)
