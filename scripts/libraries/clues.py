"""Chooses the clues by which ncclbpf finds members in a library whose layout it does not know.

A clue is the key of a trait that a field has in some witness. Releases are given in order, and
what is chosen for one depends on no later one. So the table, cut off at a release, is the table
that could have been written before that release came out.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from libraries.plans import Layout
from libraries.testimony import Sighting, Testimony, label, numbers

ENOUGH = 15  # clues of one field that each build must show
FEW = 10  # below this, more are chosen
# By enum trait_kind. The later kinds take in more code, and a new member can mislead the fifth.
WORTH = (1, 0.8, 0.7, 0.6, 0.3, 0.45)


@dataclass
class Build:
    keys: set[int]
    candidates: dict[str, list[Sighting]]  # by field


@dataclass
class Learner:
    clues: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    # By key: the fields whose number it has had in every build that shows it, and how many do.
    always: dict[int, frozenset[str]] = field(default_factory=dict)
    seen: Counter[int] = field(default_factory=Counter)
    builds: list[Build] = field(default_factory=list)  # of the release that is being added

    def add_build(self, testimony: Testimony, layout: Layout) -> None:
        with_number: dict[int, frozenset[str]] = defaultdict(frozenset)
        for name, number in numbers(layout).items():
            with_number[number] |= {name}
        labels = label(testimony, layout)
        build = Build({sighting.key for sighting in testimony.sightings}, defaultdict(list))
        for sighting in testimony.sightings:
            fields = with_number[testimony.uses[sighting.use].number]
            if not (before := self.always.setdefault(sighting.key, fields)) <= fields:
                self.always[sighting.key] = before & fields
            for name in labels.get(sighting.use, ()):
                build.candidates[name].append(sighting)
        self.seen.update(build.keys)
        self.builds.append(build)

    def end_release(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """By field: the clues that this release has proved wrong, and those that it adds."""
        dropped = {
            name: sorted(key for key in keys if name not in self.always[key])
            for name, keys in self.clues.items()
        }
        for name, keys in dropped.items():
            self.clues[name].difference_update(keys)
        added: dict[str, list[int]] = defaultdict(list)
        for build in self.builds:
            for name, candidates in build.candidates.items():
                if len(self.clues[name] & build.keys) < FEW:
                    added[name] += self.choose(name, candidates, build.keys)
        self.builds.clear()
        return dropped, added

    def choose(self, name: str, candidates: list[Sighting], shown: set[int]) -> list[int]:
        """Prefers what many builds show, and what one change to the code would not void as well."""
        clues, chosen = self.clues[name], []
        sound = [each for each in candidates if name in self.always[each.key]]
        while len(clues & shown) < ENOUGH:
            taken = [each for each in sound if each.key in clues]
            traits = {each.trait for each in taken}  # an inlined witness shows each twice
            likeness: Counter[object] = Counter()
            for each in taken:
                likeness.update(groups(each))
            worth = {
                each.key: self.seen[each.key]
                * WORTH[each.kind]
                / math.prod(1 + likeness[group] for group in groups(each))
                for each in sound
                if each.trait not in traits
            }
            if not worth:
                break
            chosen.append(max(worth, key=worth.__getitem__))
            clues.add(chosen[-1])
        return chosen


def groups(sighting: Sighting) -> list[object]:
    """Clues that share one of these tend to fail together."""
    use, kind = sighting.use, sighting.kind
    return [("in", sighting.function), ("of", use), ("kind", kind), (use, kind)]
