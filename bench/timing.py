"""Times contestants in turn. Only ratios of neighbouring runs hold on a shared machine."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

# Runs the work this many times and returns the seconds of one.
Timer = Callable[[int], float]

BURST_SECONDS = 0.02
# Long enough for the last contestant's idle threads to stop spinning.
PAUSE_SECONDS = 0.04


def timer_of(work: Callable[[], object]) -> Timer:
    def timer(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    return timer


@dataclass
class Race:
    """Each contestant's seconds in each round."""

    times: dict[str, list[float]]

    def seconds(self, name: str) -> float:
        return median(self.times[name])

    def fastest(self, names: Iterable[str]) -> str:
        return min(names, key=self.seconds)

    def speedup(self, over: str, of: str = "schuss") -> float:
        return median(a / b for a, b in zip(self.times[over], self.times[of], strict=True))


def race(timers: dict[str, Timer], rounds: int = 11) -> Race:
    repeats = {
        name: 1 + int(BURST_SECONDS / min(timer(1), timer(1), timer(1)))
        for name, timer in timers.items()
    }
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(PAUSE_SECONDS)
            if repeats[name] > 1:
                timer(1 + repeats[name] // 4)  # Wakes the threads and fills the caches.
            times[name].append(timer(repeats[name]))
    return Race(times)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
