"""Gathers the nodes' reports on their ranges into the job's, which has a share for each worker of each node."""

from __future__ import annotations

from collections.abc import Iterable

from abreast.cluster.members import Node
from abreast.cluster.messages import label
from abreast.report import Incident, Report, Share, Span
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState


class Tally:
    def __init__(self, engine: Engine, job: JobState) -> None:
        self._engine, self._job = engine, job
        self._shares: dict[tuple[str, int], Share] = {}  # by node and worker

    def note_answer(self, node: Node, report: Report) -> None:
        """Adds what happened whether or not the range is committed."""
        self._job.report.checks += report.checks
        self._job.report.retries += report.retries
        for incident in report.incidents:
            incident.device = label(node.name, incident.device)
            incident.message = f"node {node.name}: {incident.message}"
            incident.time += node.offset
            self._engine.record(incident)
            self._engine.claim(self._job, incident)
        for place, share in enumerate(report.shares):
            self._share(node, place, share.device).spans += (
                Span(activity, start + node.offset, end + node.offset) for activity, start, end in share.spans
            )

    def note_commit(self, node: Node, report: Report) -> None:
        for place, share in enumerate(report.shares):
            total = self._share(node, place, share.device)
            total.items += share.items
            total.chunks += share.chunks
            total.bytes_in += share.bytes_in
            total.bytes_out += share.bytes_out

    def finish(self, unused: Iterable[Node]) -> None:
        """Replaces the report's shares, which were one for each seat. Unused nodes' workers get empty ones."""
        report = self._job.report
        for node in unused:
            for place, worker in enumerate(node.workers):
                self._share(node, place, worker.device.id)
        for incident in report.incidents:
            if self._place_of(incident) is None:
                self._shares[incident.device, 0] = Share(incident.device)
        self._shares = dict(sorted(self._shares.items()))
        report.shares = list(self._shares.values())
        for incident in report.incidents:
            incident.share = self._place_of(incident) or 0

    def _share(self, node: Node, place: int, device: str) -> Share:
        return self._shares.setdefault((node.name, place), Share(label(node.name, device)))

    def _place_of(self, incident: Incident) -> int | None:
        """A whole node's incident goes to its first worker."""
        names = [(node, share.device) for (node, _), share in self._shares.items()]
        return next((place for place, own in enumerate(names) if incident.device in own), None)
