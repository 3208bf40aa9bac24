"""Whether the host's cores should compute, feed the other devices, or both.

Speeds don't add up when devices share the host's memory bandwidth, and no single device's speed shows that. So teams
are judged by the time of whole jobs, and the losers get another trial now and then.
"""

from enum import Enum

from msgspec import Struct

_WORTHWHILE = 0.03  # of the total rate: a smaller gain does not pay for the risk of a late last chunk
_CERTAIN = 0.15  # of the total rate: a larger gain needs no trial, where the devices do not contend
_CONTENDER = 0.25  # of the total rate: a side with less is not the faster one, however much the other hampered it
_EARLY_TRIALS = (4, 8)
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
        due = self.jobs in _EARLY_TRIALS or self.jobs % _TRIAL_PERIOD == 0
        major, minor = (Team.HOSTED, Team.FED) if hosted_share > 0.5 else (Team.FED, Team.HOSTED)
        minor_share = min(hosted_share, 1 - hosted_share)
        if minor_share < _WORTHWHILE:
            team = Team.ALL if due else major
        elif not contended and minor_share > _CERTAIN:
            team = Team.ALL
        elif due:
            teams = [Team.ALL, major, minor] if minor_share > _CONTENDER else [Team.ALL, major]
            team = min(teams, key=lambda team: self.tried.get(team, 0))
        else:
            team = min(self.paces, key=lambda team: min(self.paces[team]), default=major if contended else Team.ALL)
        self.tried[team] = self.jobs
        return team

    def record(self, team: Team, items: int, started: float, now: float) -> None:
        pace = (now - max(started, self.finished)) / items
        self.finished = now
        # Noise only ever adds time, so a team is judged by the better of two jobs.
        self.paces[team] = (self.paces.get(team, (pace, pace))[1], pace)
