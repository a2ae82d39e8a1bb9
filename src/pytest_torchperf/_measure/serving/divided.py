"""A `forward` whose calls are made of several measurements."""

from __future__ import annotations

from collections.abc import Sequence

from ..._model.metrics import GROWING
from ..._model.observation import Evidence
from ..._model.plan import Plan
from .. import plans
from ..caller import Caller
from ..forward import Forward
from ..recorder import Recorder
from ..recording import Recording
from ..timed import Timed


class Divided(Forward):
    """Memory is one process's, so growth is followed between whole calls and told in `grows`."""

    def __init__(
        self,
        recording: Recording,
        plan: Plan,
        caller: Caller,
        most_calls: int | None,
        parts: Sequence[Recorder],
        grows: Recorder,
    ) -> None:
        whole = Recorder(recording.tools, plans.whole(plan), grows.scope.name)
        whole.scope.profile.name = plan.kind
        super().__init__(recording, whole, caller, most_calls)
        self.parts, self._grows = list(map(Timed, parts)), grows
        for each in dict.fromkeys((*parts, grows)):
            each.open()
            each.scope.profile.part = None

    def _close(self) -> None:
        super()._close()
        if whole := self._tools.errors.guard("completing a measurement", self._recorder.observe):
            growth = {name: whole.metrics[name] for name in GROWING if name in whole.metrics}
            self._grows.supply(Evidence(growth, followed=whole.followed))
        self._tools.errors.guard("completing a measurement", self._conclude)
        for each in dict.fromkeys((*(part.recorder for part in self.parts), self._grows)):
            self._finish(each)

    def _conclude(self) -> None:
        """Supplies what only the source knows. The parts are not finished yet."""


def named(name: str | None, kind: str) -> str:
    return f"{name}.{kind}" if name else kind
