"""The device's histograms, and the launches that search them for a grower on the host."""

from typing import Any

import numpy as np

from hornbeam.backends.cuda import search
from hornbeam.backends.cuda.histograms import CLEARED_WORDS, clear_histograms
from hornbeam.runtime.cuda.device import Device, Launch, Mailbox
from hornbeam.runtime.structs import EMPTY
from hornbeam.tree.scoring import NO_SCORE
from hornbeam.tree.state import CANDIDATE, GrowerState

_WORKERS = 16  # with scratch of their own, for each multiprocessor
_OFFERED = ("candidates", "candidate_sums", "candidate_sets")


def pool_words(state: GrowerState) -> int:
    return len(state.histogram_nodes) * 2 * state.layout.n_cells * state.n_outputs


def blank_like(state: GrowerState, **given: Any) -> GrowerState:
    """A state with the same parameters, layout and sizes, but only the given arrays."""
    kept = ("tree_params", "layout", "n_outputs", "set_words", "scratch_words")
    return GrowerState(**{name: getattr(state, name) for name in kept} | given)


class Searcher:
    """The search reads `on_device`, a `GrowerState` whose nodes and requests the back end fills in."""

    def __init__(self, device: Device, state: GrowerState) -> None:
        layout = state.layout
        self._n_groups = len(layout.groups)
        self._n_stretches = -(-2 * state.n_outputs * layout.n_cells // CLEARED_WORDS)
        n_candidates = 2 * len(state.requests) * self._n_groups
        self._n_workers = min(n_candidates, device.multiprocessors * _WORKERS)
        own = self.on_device = blank_like(
            state,
            tree_params=device.mirror(state.tree_params),
            layout=device.mirror(layout, block_starts=device.upload(np.arange(self._n_groups + 1))),
            pool=device.empty(pool_words(state), np.int64),
            candidates=device.empty(n_candidates, CANDIDATE),
            candidate_sums=device.empty(n_candidates * 2 * state.n_outputs, np.int64),
            candidate_sets=device.empty(n_candidates * state.set_words, np.int64),
            scratch=device.empty(self._n_workers * state.scratch_words, np.int64),
        )
        self._on_host, self._n_trees = state, 0
        if state.trusts_levels is not EMPTY:
            own.trusts_levels = self._trusts_levels = device.empty(1, np.uint8)
            own.earlier_gains = self._earlier_gains = device.empty(len(layout.features), np.float64)
        is_plain = state.n_outputs == 1 and state.tree_params.monotone is EMPTY
        self._clear = device.bind(clear_histograms, own)
        self._evaluate = device.bind(search.evaluate_group, search.Searching(state=own, is_plain=is_plain))
        self._further: list[tuple[Launch, int]] = []
        for work, is_for_it in (
            (search.search_constrained, (layout.groups["numeric_lanes"] > 0) & (not is_plain)),
            (search.search_categories, layout.groups["categorical_lanes"] > 0),
        ):
            if len(groups := np.flatnonzero(is_for_it).astype(np.int32)):
                job = search.GroupSearch(state=own, groups=device.upload(groups))
                self._further.append((device.bind(work, job), len(groups)))

        # The device writes straight into the grower's candidates.
        sizes = {name: (getattr(state, name).size, getattr(state, name).dtype) for name in _OFFERED}
        offers = Mailbox(device, sizes, is_shared=True)
        for name in _OFFERED:
            setattr(state, name, offers.host[name])
        state.candidates["score"] = NO_SCORE  # as they stay if every feature is constant
        self._offer = device.bind(search.offer_best, search.Offering(state=own, **offers.on_device))

    def clear(self, n_requests: int) -> None:
        self._clear(n_requests * self._n_stretches)

    def search(self, n_requests: int) -> None:
        """Queue the searches. Once the device has finished, each one's best split is in the host's state."""
        state = self._on_host
        if state.trusts_levels is not EMPTY and state.n_trees != self._n_trees:
            self._earlier_gains.set(state.earlier_gains)
            self._trusts_levels.clear()
            self.on_device.n_earlier_rounds, self._n_trees = state.n_earlier_rounds, state.n_trees
        self._evaluate(2 * n_requests * self._n_groups)
        for launch, n_groups in self._further:
            launch(min(2 * n_requests * n_groups, self._n_workers))
        self._offer(2 * n_requests if self._n_groups else 0)
