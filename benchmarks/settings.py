"""What one run of the benchmark covers."""

import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """Empty `workloads` or `libraries` mean all. `scale` below 1 shrinks rows and rounds, for a trial run."""

    folder: Path
    workloads: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    threads: int = 2
    repeats: int = 2
    rest: float = 0.5
    scale: float = 1.0
    seed: int = 0  # of the random grid
    model_folder: Path | None = None  # where the models to score are kept between runs
    chart: Path | None = None  # where the training suite draws its ratios
    baseline: Path | None = None  # the `src` folder of a version that the effort suite times too

    def wants(self, workload: str) -> bool:
        return not self.workloads or workload in self.workloads

    def runs(self, library: str, module: str | None = None) -> bool:
        """Whether the library was asked for and its module, by default of the same name, is installed."""
        is_wanted = not self.libraries or library in self.libraries
        return is_wanted and importlib.util.find_spec(module or library) is not None

    def select_libraries(self, libraries: Iterable[str]) -> list[str]:
        """Those that run. A name such as `lightgbm-quantized` is a variant of the module before the dash."""
        return [library for library in libraries if self.runs(library, library.partition("-")[0])]

    def with_short_rests(self) -> "Settings":
        """For a suite of many short turns."""
        return replace(self, rest=self.rest / 5)

    def scaled(self, count: int, at_least: int = 1) -> int:
        return max(round(count * self.scale), min(count, at_least))
