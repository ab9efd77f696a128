"""What speaks for any name of the lexicon, and for a whole caption, as signals that labelled captions weigh."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from .agreement import repeats_noun
from .evidence import Signals, log_odds_of
from .lexicon import Lexeme, Lexicon, NameTree, Shares
from .memory import Memory, Recollection, word_shares
from .objects import kind_of
from .terms import words_of

TRUE, RIGHT = "true", "right"  # the logistic models that a caption is true, and that a true one names the subject
RARE = 0.01  # what is added to a share of the retrieved captions before its logarithm is taken
RIVAL_SHARE = 0.05  # of the retrieved captions, which makes a name a rival of the others of its kind


class NameEvidence:
    """The evidence in one photo for names: their shares of its whole and its regions, and of its captions."""

    def __init__(self, recalled: Recollection, memory: Memory, lexicon: Lexicon) -> None:
        assert recalled.things and recalled.places
        self.recalled, self.memory, self.lexicon, self.settings = recalled, memory, lexicon, memory.settings
        self.things, self.places = recalled.things, recalled.places
        self.forms: dict[str, Counter[str]] = defaultdict(Counter)  # in which the retrieved captions have each name
        self._named = named = list[set[str]]()
        for entry in recalled.retrieved:
            mentions = memory.things_in(entry.caption)
            named.append({above for mention in mentions for above in self._above(mention.term)})
            for term, start, end in mentions:
                self.forms[term][entry.caption[start:end].lower()] += 1
        self.wide, self.near = (
            Counter({name: count / len(some) for name, count in Counter(name for own in some for name in own).items()})
            for some in (named, named[: self.settings.near_captions])
        )
        nearest = recalled.cosines[: self.settings.near_captions]
        self._photo = {
            "nearness": sum(nearest) / max(1, len(nearest)),
            "thing_total": float(self.things.log_totals[0]),
            "place_total": float(self.places.log_totals[0]),
        }

    def _above(self, name: str) -> list[str]:
        """Its lineage, which for an unlisted word for a person, such as "catcher", leads to "person" too."""
        above, anyone = self.lexicon.lineage(name), self.memory.language.anyone
        return [*above, anyone] if above == [name] and name != anyone and kind_of(name) == "person" else above

    def is_person(self, name: str) -> bool:
        """Return whether a name is a word for a person."""
        return self.memory.language.anyone in self._above(name)

    @cached_property
    def places_seen(self) -> list[Lexeme]:
        """The places that the photo may be of, from narrow to broad."""
        climbed = self.lexicon.places.climb(self.places.whole, self.settings.subject_shares)
        return [place for place in climbed if place.parent]

    def model_of(self, name: str) -> str:
        """Return which logistic model judges a name: thing, person, age_or_sex, place or word."""
        if name in self.lexicon.things.rows:
            if self.memory.language.ages_and_sexes.intersection(self._above(name)):
                return "age_or_sex"
            return "person" if self.is_person(name) else "thing"
        return "place" if name in self.lexicon.places.rows else "word"

    def proposals(self) -> list[str]:
        """Return the names that the whole photo, its regions or its retrieved captions suggest."""
        settings, things = self.settings, self.lexicon.things
        subjects = [one.name for one in self.recalled.subjects if one.chance is None]
        seen = things.narrowest(self.things.best_region, settings.least_region_share)
        seen.sort(key=lambda one: -float(self.things.mean_region[things.rows[one.name]]))
        others = [*seen[: settings.region_names], *self.places_seen]
        names = [*(above for name in subjects for above in things.lineage(name)), *(one.name for one in others)]
        retrieved = [name for name in self.forms if self.forms[name].total() >= self._least_mentions]
        # A root such as "object" says nothing, unless captions use it.
        names = [name for name in names if self.lexicon.lineage(name)[1:]] + retrieved
        anyone = self.memory.language.anyone
        return list(dict.fromkeys([*names, *(anyone for name in names if self.is_person(name))]))

    @property
    def _least_mentions(self) -> float:
        return self.settings.least_tag_share * len(self.recalled.retrieved)

    def usual_form(self, name: str) -> str:
        """Return a name as most retrieved captions have it, which may be its plural."""
        form = next((form for form, _ in self.forms.get(name, Counter()).most_common(1)), name)
        return form if form in self.memory.language.plurals(name) else name

    def share_with(self, first: str, second: str) -> float:
        """Return the share of the retrieved captions that have both, each under the narrowest name that they use."""
        used = [
            next((above for above in self._above(name) if self.wide[above] >= RIVAL_SHARE), name)
            for name in (first, second)
        ]
        is_one = used[0] in self._above(used[1]) or used[1] in self._above(used[0])
        return 0.0 if is_one else sum(own.issuperset(used) for own in self._named) / max(1, len(self._named))

    def go_together(self, first: str, second: str) -> bool:
        """Return whether the retrieved captions speak of two things side by side, and not of one for the other."""
        return self.share_with(first, second) >= RIVAL_SHARE

    def share(self, name: str) -> float:
        """Return a name's share of the whole photo among the things, or 0 if it is none."""
        row = self.lexicon.things.rows.get(name)
        return 0.0 if row is None else float(self.things.whole[row])

    def _tree_signals(self, name: str, tree: NameTree, shares: Shares) -> Signals:
        row, above = tree.rows[name], tree.lineage(name)
        parent, logit = tree.rows[above[min(1, len(above) - 1)]], float(shares.logits[row])
        rivals = [
            float(shares.logits[tree.rows[other]])
            for other in self.forms
            if other in tree.rows and other not in above and self.wide[other] >= RIVAL_SHARE
            if (line := tree.lineage(other))[-1] == above[-1] and name not in line
        ]
        whole, mean, root = float(shares.whole[row]), float(shares.mean_region[row]), tree.rows[above[-1]]
        return {
            "share": whole,
            "log_share": math.log(whole),
            "share_log_odds": log_odds_of(whole, 0.02),
            "log_region_share": math.log(shares.best_region[row]),
            "region_share": float(shares.best_region[row]),
            "log_mean_share": math.log(mean),
            "log_share_of_parent": math.log(whole / shares.whole[parent]),
            "log_mean_share_of_parent": math.log(mean / shares.mean_region[parent]),
            "log_root_share": math.log(shares.whole[root]),
            "log_root_region_share": math.log(shares.best_region[root]),
            "logit": logit,
            "lead_over_rivals": max(-4.0, min(4.0, logit - max(rivals, default=-math.inf))),
            "log_size": math.log(tree.sizes[row]),
            "is_root": float(len(above) == 1),
        }

    def _word_signals(self, name: str) -> Signals:
        """An unlisted noun competes with the things, without being one of them."""
        cosines = self.recalled.photo.views @ self.memory.vectors_of([name])[0]
        leads = cosines / (self.settings.naming_softness * self.memory.temperature) - self.things.log_totals
        return {"lead": float(leads[0]), "region_lead": float(leads.max()), "mean_lead": float(leads.mean())}

    def _cue_signals(self) -> Signals:
        """Legs alone look like a man's or a woman's to the encoder, but they show neither."""
        rows, signals = self.lexicon.things.rows, {}
        for cue in filter(rows.__contains__, self.memory.language.person_cues):
            signals[f"log_share_of_{cue}"] = math.log(self.things.whole[rows[cue]])
            signals[f"log_region_share_of_{cue}"] = math.log(self.things.best_region[rows[cue]])
        return signals

    def signals(self, name: str) -> Signals:
        """Return the signals that a name's model weighs."""
        model, (things, places), above = self.model_of(name), self.lexicon, self._above(name)
        if model == "word":
            own = self._word_signals(name) | {"is_person": float(len(above) > 1)}
        elif model == "place":
            own = self._tree_signals(name, places, self.places)
        else:
            own = self._tree_signals(name, things, self.things)
            own["place_share"] = float(self.places.whole[places.rows[name]]) if name in places.rows else 0.0
            own |= self._cue_signals() if self.is_person(name) else {}
        retrieved = {
            "wide_share": self.wide[name],
            "log_wide_share": math.log(self.wide[name] + RARE),
            "near_share": self.near[name],
            "root_share": self.wide[above[-1]],
            "share_of_root": (self.wide[name] + RARE) / (self.wide[above[-1]] + 2 * RARE),
            "usual_log_share": math.log(self.memory.usual_shares.get(name, 0.0) + 1e-4),
        }
        return own | retrieved | self._photo

    def subject_signals(self, chances: Mapping[str, float]) -> Signals:
        """Return how well the names in a caption, with their chances, stand for what the photo is of."""
        things, places = self.lexicon
        subjects = (one for one in self.recalled.subjects if one.chance is not None)
        taught = {one.stand_in if one.is_own else one.name: one.chance or 0.0 for one in subjects}
        shares = {name: taught.get(name, self.share(name)) for name in chances}
        sizes = {
            name: 1 if name in taught or name not in things.rows else int(things.sizes[things.rows[name]])
            for name in chances
        }
        narrowness = {name: 1 - math.log(size) / math.log(len(things.rows)) for name, size in sizes.items()}
        place_shares = [float(self.places.whole[places.rows[name]]) for name in chances if name in places.rows]
        return self._photo | {
            "subject_share": max(shares.values(), default=0.0),
            "narrow_subject_share": max((shares[name] * narrowness[name] ** 2 for name in chances), default=0.0),
            "log_subject_share": math.log(RARE + max((shares[name] * narrowness[name] for name in chances), default=0)),
            "narrowness": max(narrowness.values(), default=0.0),
            "place_share": max(place_shares, default=0.0),
            "has_only_places": float(all(self.model_of(name) == "place" for name in chances)),
            "has_root": float(any(name in things.rows and not things.lexemes[name].parent for name in chances)),
            "log_pair_share": sum(math.log(self.share_with(*pair) + RARE) for pair in pairwise(chances)),
            "pairs_of_one_root": sum(self._above(a)[-1] == self._above(b)[-1] for a, b in pairwise(chances)),
            "people": sum(map(self.is_person, chances)),
            "retrieved_cover": sum(self.wide[name] * narrowness[name] for name in chances),
        }


class Wording:
    """What a caption says beside its names, and how far the retrieved captions say the same."""

    def __init__(self, recalled: Recollection, memory: Memory) -> None:
        self.recalled, self.memory = recalled, memory

    @cached_property
    def _shares(self) -> dict[str, float]:
        return word_shares(self.recalled.retrieved)

    def _pairs(self, text: str) -> list[tuple[str, str]]:
        return list(pairwise(word for word in words_of(text) if word not in self.memory.language.articles))

    @cached_property
    def _seen_pairs(self) -> Counter[tuple[str, str]]:
        return Counter(pair for entry in self.recalled.retrieved for pair in set(self._pairs(entry.caption)))

    def _risk(self, words: Sequence[str]) -> float:
        return -sum(math.log(self._shares.get(word, 0.0) + 2 * RARE) for word in words)

    def signals(self, text: str, chances: Mapping[str, float], consensus: float) -> Signals:
        """Return a caption's signals, from the chances of its names and its `consensus` with the retrieved ones."""
        memory, language, words = self.memory, self.memory.language, words_of(text)
        named = {word for _, start, end in memory.things_in(text) for word in words_of(text[start:end])}
        rest = [word for word in words if word not in named]
        colours, counts = ([word for word in rest if word in own] for own in (language.colours, language.counts))
        details = [
            word for word in rest if word not in (*colours, *counts) and word not in language.words_without_detail
        ]
        places = memory.lexicon.places.lexemes if memory.lexicon else {}
        settings = tuple(places[name].setting for name in chances if name in places)
        signals = {
            "all_names_log_odds": log_odds_of(math.prod(chances.values()), 1e-3),
            "least_name_chance": min(chances.values(), default=0.0),
            "all_names_chance": math.prod(chances.values()),
            "names": len(chances),
            "has_one_name": float(len(chances) == 1),
            "has_no_name": float(not chances),
            "words": len(words),
            "log_consensus": math.log(consensus + 1e-3),
            "repeats_noun": float(repeats_noun(text, memory.names, language)),
            "unusual_words": sum(word not in memory.common_words for word in details),
            "has_no_detail": float(not (colours or counts or details)),
        }
        links = [pair for pair in self._pairs(text) if pair[0] not in named]  # "on kites" is one that no caption has
        signals["unseen_links"] = sum(not self._seen_pairs[pair] for pair in links)
        signals["rare_links"] = sum(1 / (1 + self._seen_pairs[pair]) for pair in links)
        signals["has_verb"] = float(any(map(language.looks_like_verb, details)))
        signals["counts_a_mass"] = sum(  # as "a snow" does
            language.follows_article(text, start) and memory.phrase_of(name) == name
            for name, start, _ in memory.things_in(text)
        )
        signals["has_no_link"] = float(not links)
        signals["is_placed"] = float(text.rstrip(language.full_stop).endswith(settings))
        for kind, own in (("colour", colours), ("count", counts), ("detail", details)):
            signals |= {f"{kind}s": len(own), f"{kind}_risk": self._risk(own)}
        return signals
