"""The bytes of residents that one launch brings to its workers: halos, above all.

    supplier:  download into its slot ─► Signal ─► interior ─► …
    receiver:  … ─► interior ─► Await ─► upload from that slot ─► edges

The workers do that among themselves. The host is a supplier too, and fills its slot before the launch is sent.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from abreast.geometry import Block
from abreast.plan import regions
from abreast.plan.arrays import Bytes
from abreast.plan.layout import LIGHT_BYTES, SLOT_HEADER, Parcel, pack
from abreast.plan.residency.itinerary import HOST, Itinerary, Transfer
from abreast.protocol import CALLED_OFF, UNSET, Await, Signal, Step
from abreast.report import Share
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.store import Store
from abreast.runtime.ring import Ring, Slot
from abreast.runtime.segments import MARGIN
from abreast.runtime.station import download_step, upload_step

_FLAG = MARGIN  # in its segment, which makes it the first byte of the slot


class Exchange:
    """Serves one launch after another, for as long as the stores keep their buffers."""

    def __init__(self, itinerary: Itinerary, stores: Mapping[int, Store], depot: Depot) -> None:
        self.outgoing: dict[int, list[Step]] = {}  # by worker, as are the next two
        self.incoming: dict[int, list[Step]] = defaultdict(list)
        self.bulk: dict[int, list[Transfer]] = {}  # from the host, and too much for a slot
        self.slot_bytes = 0
        self._slots: list[tuple[Ring, Slot]] = []
        self._flags: dict[int, memoryview] = {}
        self._fills: list[tuple[int, Block, Bytes]] = []
        self._bytes_in, self._bytes_out = Counter[int](), Counter[int]()
        self._orders: dict[int, dict[int, list[Transfer]]] = defaultdict(dict)  # by supplier, and then by receiver
        for leg in itinerary.legs:
            for transfer in leg.transfers:
                self._orders[transfer.source].setdefault(leg.worker, []).append(transfer)
            self._bytes_in[leg.worker] = _nbytes(leg.transfers)
            if HOST in self._orders and _nbytes(self._orders[HOST].get(leg.worker, ())) > LIGHT_BYTES:
                self.bulk[leg.worker] = self._orders[HOST].pop(leg.worker)
        for supplier, orders in self._orders.items():
            if orders:
                self._arrange(supplier, orders, stores, depot)

    def open(self, stores: Mapping[int, Store], shares: Sequence[Share]) -> None:
        for flag in self._flags.values():
            flag[0] = UNSET
        for array, block, view in self._fills:
            stores[array].home.read(block, view)
        for worker, nbytes in self._bytes_in.items():
            shares[worker].bytes_in += nbytes
        for worker, nbytes in self._bytes_out.items():
            shares[worker].bytes_out += nbytes

    def call_off(self) -> None:
        for flag in self._flags.values():
            flag[0] = CALLED_OFF

    def silent(self) -> set[int]:
        """The suppliers that have yet to signal."""
        return {supplier for supplier, flag in self._flags.items() if flag[0] == UNSET}

    def kept_waiting(self) -> set[int]:
        return {receiver for supplier in self.silent() for receiver in self._orders[supplier]}

    def release(self) -> None:
        while self._slots:
            ring, slot = self._slots.pop()
            ring.give_back(slot)

    def _arrange(
        self, supplier: int, orders: Mapping[int, list[Transfer]], stores: Mapping[int, Store], depot: Depot
    ) -> None:
        parcels: dict[Transfer, tuple[Parcel, ...]] = {}
        end = SLOT_HEADER
        for transfer in dict.fromkeys(each for transfers in orders.values() for each in transfers):
            parcels[transfer], end = pack(transfer.region, end)
        owner = depot.lane(next(iter(orders)) if supplier == HOST else supplier)
        slot = owner.station.ring.take(end, snug=True)
        self._slots.append((owner.station.ring, slot))
        self.slot_bytes += slot.nbytes
        if supplier == HOST:
            self._fills = [(key.array, each.block, slot.view(each)) for key, its in parcels.items() for each in its]
        else:
            memory, steps = owner.station.process.map(slot.segment), list[Step]()
            for transfer, its in parcels.items():
                steps += [download_step(each, owner.buffers[stores[transfer.array]].place, memory) for each in its]
            self.outgoing[supplier] = [*steps, Signal(memory, _FLAG)]
            self._flags[supplier] = slot.bytes.data
            self._bytes_out[supplier] = _nbytes(list(parcels))
        for receiver, transfers in orders.items():
            lane, steps = depot.lane(receiver), self.incoming[receiver]
            memory = lane.station.process.map(slot.segment)
            if supplier != HOST:
                steps.append(Await(memory, _FLAG))
            for transfer in transfers:
                target = lane.buffers[stores[transfer.array]].place
                steps += [upload_step(each, memory, target) for each in parcels[transfer]]


def _nbytes(transfers: Sequence[Transfer]) -> int:
    return sum(regions.nbytes(each.region) for each in transfers)
