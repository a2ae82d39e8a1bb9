"""What the clock sets apart from a step's time: start-up, and compiling."""

from __future__ import annotations

from ..._model.observation import NOTHING, Evidence
from ..probe import Probe

_LARGEST = 3


class StartupProbe(Probe):
    doing = "adding up start-up"

    def finish(self) -> Evidence:
        if not self.scope.spans:
            return NOTHING
        spans = [(start.startup_s, end.startup_s) for start, end in self.scope.spans]
        total_s = sum(end - start for start, end in spans)
        parts = [
            (cost, what)
            for start, end in spans
            for reached, cost, what in self.scope.tools.clock.startups
            if start < reached <= end
        ]
        largest = tuple(sorted(parts, reverse=True)[:_LARGEST])
        imports = [
            each
            for reached, each in self.scope.tools.habits.imports
            if any(start < reached <= end for start, end in spans)
        ]
        imports.sort(key=lambda each: -each.seconds)
        metrics = {"startup": total_s} if total_s else {}
        return Evidence(metrics, startups=largest, imports=tuple(imports))


class CompileProbe(Probe):
    doing = "reading torch.compile's log"

    def finish(self) -> Evidence:
        spans = [(start, end) for start, end in self.scope.spans if end.compile_s > start.compile_s]
        if not spans:
            return NOTHING
        metrics = {"compile_time": sum(end.compile_s - start.compile_s for start, end in spans)}
        log = self.scope.tools.clock.compilations
        compiling = log.between([(start.compiled, end.compiled) for start, end in spans])
        if compiling is not None:
            metrics["graph_breaks"] = len(compiling.breaks)
            metrics["recompiles"] = sum(each.times for each in compiling.recompiled)
        return Evidence(metrics, compiling=compiling)
